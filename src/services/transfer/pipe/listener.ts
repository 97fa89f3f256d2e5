import { abortError, onAbort, type Abortable } from '../../../core/abort.js';
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { checkInteger } from '../../../core/checks.js';
import { inContext, limitError, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { refusal } from '../../../rpc/message-options.js';
import type { ServerOptions } from '../../../rpc/server/options.js';
import { Server } from '../../../rpc/server/server.js';
import { PIPE_OPEN, pipeHandler } from './ends.js';
import { pipeSettings, type PipeOptions } from './options.js';
import { signalOf, type Pipe } from './pipe.js';

export interface ListenOptions extends PipeOptions, Omit<ServerOptions, 'http' | 'device'> {
  /** How many pipes may wait for `accept`: 128. More are refused. */
  readonly backlog?: number;
}

const closedError = (): TensorwireError => new TensorwireError('CLOSED', 'the listener was closed');

/** Gives out pipes in the order in which they connected. */
export class Listener implements AsyncIterable<Pipe> {
  readonly #server: Server;
  readonly #arrived: Pipe[] = [];
  readonly #accepts = new Set<(outcome: Pipe | TensorwireError) => void>();
  #closed = false;

  private constructor(options: ListenOptions, host?: Server) {
    const settings = pipeSettings(options);
    const backlog = checkInteger('backlog', options.backlog ?? 128, 1);
    const admit = (): Uint8Array => {
      if (this.#arrived.length < backlog) return NO_BYTES;
      const error = limitError('the pipes that wait', backlog + 1, backlog, 'backlog');
      throw refusal(RpcCode.ELIMIT, inContext('the listener is busy', error));
    };
    // With no `/health` to answer, closing frees the address at once, however long the accepted pipes last.
    this.#server = new Server(host ? options : { ...options, http: false });
    this.#server.serve([{ ...PIPE_OPEN, handle: pipeHandler(settings, admit, this.#arrive.bind(this)) }]);
    this.#server.onClose(this.#stop.bind(this));
    host?.addService(this.#server);
  }

  /** @internal */
  static async open(where: string | Server, options: ListenOptions): Promise<Listener> {
    if (where instanceof Server) return new Listener(options, where);
    const listener = new Listener(options);
    await listener.#server.listen({ address: where });
    return listener;
  }

  /** As `connect` takes it. It is empty until the server that it was given listens. */
  get address(): string {
    return this.#server.address;
  }

  /** The next pipe. Several calls may wait. */
  accept(options: Abortable = {}): Promise<Pipe> {
    return new Promise((resolve, reject) => {
      const signal = signalOf('the accept', options);
      const settle = (outcome: Pipe | TensorwireError): void => {
        this.#accepts.delete(settle);
        stopListening();
        if (outcome instanceof TensorwireError) reject(outcome);
        else resolve(outcome);
      };
      const stopListening = onAbort(signal, (fired) => {
        settle(abortError('the accept', fired));
      });
      const outcome = this.#closed ? closedError() : this.#arrived.shift();
      if (outcome) settle(outcome);
      else this.#accepts.add(settle);
    });
  }

  /** Ends when the listener is closed. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Pipe, void, void> {
    for (let pipe; (pipe = await this.accept().catch(() => undefined));) yield pipe;
  }

  /** Stops listening, and fails the accepts and the pipes that wait. Pipes that have been accepted carry on. */
  close(): void {
    void this.#server.close({ graceMs: Infinity });
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #stop(): void {
    this.#closed = true;
    for (const settle of this.#accepts) settle(closedError());
    for (const pipe of this.#arrived.splice(0)) void pipe.close({ flush: false });
  }

  #arrive(pipe: Pipe): void {
    const [settle] = this.#accepts;
    if (this.#closed) void pipe.close({ flush: false });
    else if (settle) settle(pipe);
    else this.#arrived.push(pipe);
  }
}

/** `where` is `host:port`, `unix:path`, `shm://name`, or a server to answer on: a free port on loopback unless given. */
export function listen(
  where: string | Server = '127.0.0.1:0',
  options: ListenOptions = {},
): Promise<Listener> {
  return Listener.open(where, options);
}
