import { performance } from 'node:perf_hooks';
import { checkDuration } from '../base/checks.js';
import { asError, TensorwireError } from '../base/errors.js';
import { addressText, parseAddress, type Address } from '../transport/address.js';
import { CRC32C } from '../wire/checksum.js';
import { compressTypeOf } from '../wire/compression.js';
import { encodeHead } from '../wire/frame-head.js';
import { newMeta } from '../wire/meta.js';
import { checkCallOptions, type Call, type CallDefaults, type CallOptions, type Request } from './call.js';
import { callError, ClientConnection } from './client-connection.js';
import { checkConnectionOptions, type ConnectionOptions, type ConnectionSettings } from './connection.js';
import { abortedError } from './pending-calls.js';

export interface ChannelOptions extends ConnectionOptions, CallDefaults {}

export interface Traffic {
  /** Bytes written to the server so far. */
  readonly sentBytes: number;
  readonly receivedBytes: number;
  /** Bytes of calls that wait to be written. Tensors among them are referred to, not copied. */
  readonly queuedBytes: number;
}

/** Calls to one server, over one connection that is made on first use and again after a failure. */
export class Channel {
  readonly #address: Address;
  readonly #settings: ConnectionSettings;
  readonly #timeoutMs: number;
  readonly #compressType: number;
  readonly #checksum: boolean;
  #client: ClientConnection | undefined;
  #closed = false;
  #lastId = 0;
  #earlier = { sentBytes: 0, receivedBytes: 0 };
  #drainWaiters: (() => void)[] = [];

  constructor(address: string, options: ChannelOptions) {
    this.#address = parseAddress(address);
    this.#settings = checkConnectionOptions(options);
    this.#timeoutMs = checkDuration('timeoutMs', options.timeoutMs ?? 60_000);
    this.#compressType = compressTypeOf(options.compression);
    this.#checksum = options.checksum ?? false;
  }

  get traffic(): Traffic {
    const connection = this.#client?.connection;
    return {
      sentBytes: this.#earlier.sentBytes + (connection?.queue.written ?? 0),
      receivedBytes: this.#earlier.receivedBytes + (connection?.reader.received ?? 0),
      queuedBytes: connection?.queue.bytes ?? 0,
    };
  }

  /** Never throws: whatever `makeRequest` or a check throws rejects the call, before a byte is written. */
  call<T>(makeRequest: () => Request<T>, options: CallOptions): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      checkCallOptions(options);
      let request: Request<T> | undefined;
      try {
        request = makeRequest();
        if (options.onRelease) void request.attachment.released().then(options.onRelease);
        this.#start(request, options, resolve, reject);
      } catch (thrown) {
        if (request === undefined) {
          if (options.onRelease) queueMicrotask(options.onRelease);
          throw thrown;
        }
        request.attachment.dispose();
        throw callError(request.method.method, addressText(this.#address), asError(thrown));
      }
    });
  }

  /** Resolves when nothing is left to write, whether it was written, withdrawn or lost with its connection. */
  drained(): Promise<void> {
    if (this.traffic.queuedBytes === 0) return Promise.resolve();
    return new Promise((resolve) => this.#drainWaiters.push(resolve));
  }

  /** Fails the calls in flight, and all later ones, with `CLOSED`. */
  close(): void {
    this.#closed = true;
    this.#client?.connection.close();
  }

  #start<T>(
    request: Request<T>,
    options: CallOptions,
    resolve: (value: T) => void,
    reject: (error: TensorwireError) => void,
  ): void {
    const { signal, compression, checksum = this.#checksum } = options;
    if (this.#closed) throw new TensorwireError('CLOSED', 'the client was closed');
    if (signal?.aborted) throw abortedError(signal);
    const timeoutMs =
      options.timeoutMs === undefined ? this.#timeoutMs : checkDuration('timeoutMs', options.timeoutMs);
    const id = ++this.#lastId;
    const meta = newMeta(BigInt(id));
    meta.request = request.method;
    meta.compressType = compression === undefined ? this.#compressType : compressTypeOf(compression);
    meta.checksumType = checksum ? CRC32C : 0;
    const head = encodeHead(meta, request.message, request.attachment, this.#settings.maxBodySize);
    const client = this.#connected();
    const call: Call = {
      id,
      request,
      head,
      attachment: meta.attachmentSize > 0 ? request.attachment : undefined,
      size: head.length + meta.attachmentSize,
      timeoutMs,
      deadline: performance.now() + timeoutMs,
      signal,
      resolve,
      reject,
      onDetached(error) {
        client.fail(this, error);
      },
    };
    client.start(call);
  }

  #connected(): ClientConnection {
    if (this.#client && !this.#client.closed) return this.#client;
    this.#earlier = this.traffic;
    return (this.#client = new ClientConnection(this.#address, this.#settings, () => {
      if (this.#drainWaiters.length === 0) return;
      for (const resolve of this.#drainWaiters.splice(0)) resolve();
    }));
  }
}
