import { abortError, checkSignal, onAbort, throwIfAborted, type Abortable } from '../../../core/abort.js';
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { checkInteger, checkObject } from '../../../core/checks.js';
import { inContext, limitError, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { refusal } from '../../../rpc/message-options.js';
import type { BaseServerOptions } from '../../../rpc/server/options.js';
import { Server } from '../../../rpc/server/server.js';
import { pipeMethod } from './ends.js';
import { PIPE_OPEN, pipeSettings, type PipeOptions } from './options.js';
import type { Pipe } from './pipe.js';

/** What a listener takes of a server's options. */
export type HostOptions = Pick<
  BaseServerOptions,
  | 'tls'
  | 'requireTls'
  | 'authenticate'
  | 'sharedMemory'
  | 'stallTimeoutMs'
  | 'onError'
  | 'maxConnections'
  | 'maxReceivingBytes'
>;

export interface ListenOptions extends PipeOptions, HostOptions {
  /** How many pipes may wait for `accept`: 128. More are refused. */
  readonly backlog?: number;
}

const closedError = (): TensorwireError => new TensorwireError('CLOSED', 'the listener was closed');

/** Gives out pipes in the order in which they connected. */
export class Listener implements AsyncIterable<Pipe> {
  readonly #server: Server;
  readonly #arrived: Pipe[] = [];
  readonly #accepts = new Set<(outcome: Pipe | TensorwireError) => void>();
  #address = '';
  #closed = false;

  private constructor(options: ListenOptions) {
    const settings = pipeSettings(options);
    const backlog = checkInteger('backlog', options.backlog ?? 128, 1);
    const admit = (): Uint8Array => {
      if (this.#arrived.length < backlog) return NO_BYTES;
      const error = limitError('the pipes that wait', backlog + 1, backlog, 'backlog');
      throw refusal(RpcCode.ELIMIT, inContext('the listener is busy', error));
    };
    // With no `/health` to answer, closing frees the address at once, however long the accepted pipes last.
    this.#server = new Server({ ...options, http: false });
    this.#server.services.add(
      PIPE_OPEN.service,
      new Map([[PIPE_OPEN.method, pipeMethod(settings, admit, this.#arrive.bind(this))]]),
    );
  }

  /** @internal */
  static async open(address: string, options: ListenOptions): Promise<Listener> {
    const listener = new Listener(options);
    listener.#address = (await listener.#server.listen({ address })).address;
    return listener;
  }

  /** As `connect` takes it. */
  get address(): string {
    return this.#address;
  }

  /** The next pipe. Several calls may wait. */
  accept(options: Abortable = {}): Promise<Pipe> {
    return new Promise((resolve, reject) => {
      checkObject('options', options);
      checkSignal(options.signal);
      throwIfAborted('the accept', options.signal);
      const settle = (outcome: Pipe | TensorwireError): void => {
        this.#accepts.delete(settle);
        stopListening();
        if (outcome instanceof TensorwireError) reject(outcome);
        else resolve(outcome);
      };
      const stopListening = onAbort(options.signal, (fired) => {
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
    this.#closed = true;
    for (const settle of this.#accepts) settle(closedError());
    for (const pipe of this.#arrived.splice(0)) void pipe.close({ flush: false });
    void this.#server.close({ graceMs: Infinity });
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #arrive(pipe: Pipe): void {
    const [settle] = this.#accepts;
    if (this.#closed) void pipe.close({ flush: false });
    else if (settle) settle(pipe);
    else this.#arrived.push(pipe);
  }
}

/** `address` is `host:port`, `unix:path` or `shm://name`: a free port on loopback unless given. */
export function listen(address = '127.0.0.1:0', options: ListenOptions = {}): Promise<Listener> {
  return Listener.open(address, options);
}
