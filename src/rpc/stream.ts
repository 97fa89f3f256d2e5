import { ignore } from '../core/abort.js';
import { asBytes, NO_BYTES, type Bytes } from '../core/buffer/bytes.js';
import { IOBuf } from '../core/buffer/iobuf.js';
import { checkObject } from '../core/checks.js';
import { checkDevice, type Device } from '../core/device/device.js';
import { appendElements } from '../core/device/span.js';
import { asError, limitError, TensorwireError } from '../core/errors.js';
import { RpcCode } from '../core/rpc-codes.js';
import { Tensor, type TensorLike } from '../core/tensor/tensor.js';
import { ByteRun } from '../protocol/stream/byte-run.js';
import type { MessageStream } from '../protocol/stream/message-stream.js';
import { Filling } from '../schema/payload/filling.js';
import { inSlices } from '../schema/payload/meter.js';
import { sharedAttachment } from '../schema/payload/raw.js';
import { parseTensorInfo, writeTensorInfo } from '../schema/payload/tensor-info.js';

/** A tensor that was read from a stream. */
export interface NamedTensor {
  /** The name that the sender gave to `writeTensor`. */
  readonly name: string;
  /** The tensor, which is yours to dispose of. */
  readonly tensor: Tensor;
}

/**
 * One of brpc's streams: ordered messages of bytes in both directions, on the connection of the call that opened it. If
 * that connection breaks, every waiting read and write rejects. It keeps the process running until it ends.
 */
export class Stream implements AsyncIterable<IOBuf> {
  readonly #end: MessageStream;
  /** Reads take turns, so that a tensor's messages all go to one of them. */
  #lastRead: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(end: MessageStream) {
    this.#end = end;
  }

  /** @internal */
  get end(): MessageStream {
    return this.#end;
  }

  /** The address of the other end. */
  get peer(): string {
    return this.#end.peer;
  }

  /**
   * Sends one message by reference, and resolves once flow control has let it be written. Leave the memory unchanged
   * until then. An IOBuf stays yours.
   */
  async write(data: IOBuf | Bytes | string): Promise<void> {
    await this.#end.write(
      typeof data === 'string'
        ? new IOBuf().appendCopy(data)
        : sharedAttachment(data instanceof IOBuf ? data : asBytes('data', data)),
    );
  }

  /** Resolves with the next message, which is yours to dispose of, or with undefined once the stream has ended. */
  read(): Promise<IOBuf | undefined> {
    return this.#inTurn(() => this.#end.inbox.take());
  }

  /** Sends a tensor of any size by reference, for the peer's `readTensor`. Leave it unchanged until this settles. */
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
   * Resolves with the next tensor that `writeTensor` sent, or with undefined once the stream has ended. A failure
   * aborts the stream, since its place among the messages is lost.
   */
  async readTensor(
    options: {
      /** Your own tensor to fill in place of new memory. It must have the same dtype and shape. */
      readonly into?: TensorLike;
      /** Where new memory is allocated. The default is `cpu`. */
      readonly device?: Device;
    } = {},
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
   * Writes what is queued and then closes both directions, since brpc has no half-close. It resolves once the peer has
   * answered, and rejects if the stream failed or something was not written. Messages that have arrived can still be
   * read.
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

  /** Yields each message until the stream ends. Leaving the loop early closes the stream. */
  async *[Symbol.asyncIterator](): AsyncGenerator<IOBuf, void, void> {
    try {
      for (let message; (message = await this.read());) yield message;
    } finally {
      this.#end.finish(true);
    }
  }

  /** Drops later messages and closes the stream at the end of an `await using` block. */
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
      { into, device, limits: this.#end.limits, warmBytes: this.#end.warmBytes },
    );
    try {
      await inbox.fill(new ByteRun(filling, info.byteLength));
      return filling.take();
    } finally {
      filling.abandon();
    }
  }
}
