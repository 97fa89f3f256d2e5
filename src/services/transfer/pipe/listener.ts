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

/** The options of `listen`, for the listener and for the pipes that it accepts. */
export interface ListenOptions extends PipeOptions, Omit<ServerOptions, 'http' | 'device'> {
  /** The most pipes that may wait for `accept`. Further ones are refused. The default is 128. */
  readonly backlog?: number;
}

const closedError = (): TensorwireError => new TensorwireError('CLOSED', 'the listener was closed');

/** Accepts pipes, in the order in which they connected. Get one from `listen`. */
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

  /** The address to give to `connect`. For a listener on your own server, it is empty until that server listens. */
  get address(): string {
    return this.#server.address;
  }

  /** Resolves with the next pipe, or rejects with `CLOSED` once the listener has closed. Several calls may wait. */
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

  /** Yields each pipe as it connects, until the listener is closed. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Pipe, void, void> {
    for (let pipe; (pipe = await this.accept().catch(() => undefined));) yield pipe;
  }

  /** Stops listening, and fails the accepts and the pipes that wait. Pipes that have been accepted carry on. */
  close(): void {
    void this.#server.close({ graceMs: Infinity });
  }

  /** Calls `close` at the end of a `using` block. */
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

/**
 * Listens for pipes at `host:port`, `unix:path` or `shm://name`, or on your own `Server`. The default is a free port of
 * 127.0.0.1.
 */
export function listen(
  where: string | Server = '127.0.0.1:0',
  options: ListenOptions = {},
): Promise<Listener> {
  return Listener.open(where, options);
}
