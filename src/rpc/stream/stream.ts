import { ignore } from '../../base/abort.js';
import { checkObject } from '../../base/checks.js';
import { asError, limitError, TensorwireError } from '../../base/errors.js';
import { RpcCode } from '../../base/rpc-codes.js';
import { asBytes, NO_BYTES, type Bytes } from '../../buffer/bytes.js';
import { IOBuf } from '../../buffer/iobuf.js';
import { Filling } from '../../codec/filling.js';
import { inSlices } from '../../codec/meter.js';
import { sharedAttachment } from '../../codec/raw.js';
import { parseTensorInfo, writeTensorInfo } from '../../codec/tensor-info.js';
import { checkDevice, type Device } from '../../device/device.js';
import { appendElements } from '../../device/span.js';
import { Tensor, type TensorLike } from '../../tensor/tensor.js';
import { Run } from './run.js';
import type { StreamEnd } from './stream-end.js';

export interface NamedTensor {
  readonly name: string;
  readonly tensor: Tensor;
}

/**
 * Ordered messages in both directions, on the connection of the call that opened it. When that connection dies,
 * every read and write that is waiting rejects. It keeps the process running until it ends.
 */
export class Stream implements AsyncIterable<IOBuf> {
  readonly #end: StreamEnd;
  /** Reads take turns, so that a tensor's messages all go to one of them. */
  #lastRead: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(end: StreamEnd) {
    this.#end = end;
  }

  /** @internal */
  get end(): StreamEnd {
    return this.#end;
  }

  /** The other end's address. */
  get peer(): string {
    return this.#end.peer;
  }

  /**
   * Sends one message, by reference: leave the memory unchanged until this resolves, which is once the window has
   * let it go and it has been written. An IOBuf stays the caller's.
   */
  async write(data: IOBuf | Bytes | string): Promise<void> {
    await this.#end.write(
      typeof data === 'string'
        ? new IOBuf().appendCopy(data)
        : sharedAttachment(data instanceof IOBuf ? data : asBytes('data', data)),
    );
  }

  /** The next message, which is the caller's to dispose of; undefined once the stream has closed and none is left. */
  read(): Promise<IOBuf | undefined> {
    return this.#inTurn(() => this.#end.inbox.take());
  }

  /** Sends a tensor of any size by reference, as a `tensorwire.TensorInfo` and then messages of its elements. */
  async writeTensor(name: string, tensor: TensorLike): Promise<void> {
    const dense = Tensor.from(tensor);
    const info = writeTensorInfo(name, dense);
    const elements = appendElements(new IOBuf(), dense.elements);
    try {
      // All are queued now, so that no other write comes between them.
      const writes = [this.#end.write(new IOBuf().appendCopy(info))];
      while (elements.length > 0) writes.push(this.#end.write(elements.cut(this.#end.chunkSize)));
      await Promise.all(writes);
    } finally {
      elements.dispose();
    }
  }

  /**
   * The next tensor, validated and then read into `into` or pooled memory on `device`; undefined once the stream has closed.
   * A failure aborts the stream, since its place among the messages is lost.
   */
  async readTensor(
    options: { readonly into?: TensorLike; readonly device?: Device } = {},
  ): Promise<NamedTensor | undefined> {
    checkObject('options', options);
    const into = options.into && Tensor.from(options.into);
    const device = checkDevice(options.device);
    return this.#inTurn(() =>
      this.#readTensor(into, device).catch((thrown: unknown) => {
        this.#end.abort(asError(thrown));
        this.#end.inbox.clear();
        throw thrown;
      }),
    );
  }

  /**
   * Writes what is queued, then closes both directions: brpc has no half-close. Resolves once the peer has answered,
   * and rejects if the stream failed or something could not be written. Messages that have come can still be read.
   */
  async close(): Promise<void> {
    this.#end.finish(false);
    const error = await this.#end.ended;
    if (error) throw error;
  }

  /** Resets the stream now, dropping what is unwritten and unread. */
  abort(reason?: unknown): void {
    this.#end.abort(
      new TensorwireError('ABORTED', 'the stream was aborted', { rpcCode: RpcCode.ECANCELED, cause: reason }),
    );
    this.#end.inbox.clear();
  }

  /** Leaving the loop early closes the stream. */
  async *[Symbol.asyncIterator](): AsyncGenerator<IOBuf, void, void> {
    try {
      for (let message; (message = await this.read());) yield message;
    } finally {
      this.#end.finish(true);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#end.finish(true);
    return this.close();
  }

  #inTurn<T>(read: () => Promise<T>): Promise<T> {
    const result = this.#lastRead.then(read);
    this.#lastRead = result.then(ignore, ignore);
    return result;
  }

  async #readTensor(into: Tensor | undefined, device: Device): Promise<NamedTensor | undefined> {
    const { inbox, settings } = this.#end;
    const header = await inbox.take();
    if (header === undefined) return undefined;
    const info = await inSlices((meter) => parseTensorInfo(header.cutBytes(Infinity), meter));
    if (!into && info.byteLength > settings.maxTensorSize)
      throw limitError("a tensor's size", info.byteLength, settings.maxTensorSize, 'maxTensorSize');
    const filling = new Filling<NamedTensor>(
      function* (_, placer) {
        const tensor = placer.tensor('the tensor', info, info.byteLength);
        yield tensor.elements;
        return { name: info.name, tensor };
      },
      NO_BYTES,
      info.byteLength,
      { into, device, limits: this.#end.connection.settings, warmBytes: this.#end.warmBytes },
    );
    try {
      await inbox.fill(new Run(filling, info.byteLength));
      return filling.take();
    } finally {
      filling.abandon();
    }
  }
}
