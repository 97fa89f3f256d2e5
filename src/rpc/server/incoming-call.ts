import type { Sink } from '../../core/buffer/sink.js';
import { asError, type TensorwireError } from '../../core/errors.js';
import type { CallMeta } from '../../protocol/meta.js';
import type { CallSizes, IncomingCall } from '../../protocol/server.js';
import { Filling } from '../../schema/payload/filling.js';
import { CallMemory, type ServerLoad } from './load.js';
import type { ServedMethod } from './services.js';

/** A call from its meta until it runs: its method, the memory that it holds, and its payload or why it has none. */
export class ArrivingCall implements IncomingCall {
  readonly meta: CallMeta;
  readonly streamCount: number;
  readonly memory: CallMemory;
  /** Unset if `error` says why there is none. */
  method: ServedMethod | undefined;
  error: TensorwireError | undefined;
  /** It owns the payload until that is taken. */
  filling: Filling<unknown> | undefined;
  readonly #load: ServerLoad;
  readonly #onEnd: (call: ArrivingCall) => void;
  /** What its charge changes by at its end: its attachment has come, and its decompressed message has gone. */
  #finalCharge = 0;

  constructor(meta: CallMeta, streamCount: number, load: ServerLoad, onEnd: (call: ArrivingCall) => void) {
    this.meta = meta;
    this.streamCount = streamCount;
    this.memory = new CallMemory(load);
    this.#load = load;
    this.#onEnd = onEnd;
  }

  get decodedBytes(): number {
    return this.memory.bytes;
  }

  takesMessageTail(): boolean {
    return this.method?.request.reader(this.meta.contentType).takesMessageTail ?? false;
  }

  read(message: Uint8Array, sizes: CallSizes, messageTail = 0): Sink {
    const { meta, method, memory } = this;
    if (method === undefined) throw this.error as TensorwireError;
    const { settings } = this.#load;
    this.#load.checkCalls(method);
    this.#load.checkBytes(0, sizes.body);
    const expanded = meta.compressType === 0 ? 0 : message.length;
    memory.charge(sizes.metaHeap + expanded, sizes.metaHeap);
    this.#finalCharge = sizes.attachment - expanded;
    return (this.filling = new Filling(method.request.reader(meta.contentType), message, sizes.attachment, {
      device: method.device ?? settings.device,
      shares: method.shares,
      limits: settings,
      warmBytes: sizes.warmBytes,
      account: memory,
      messageTail,
    }));
  }

  end(fault: TensorwireError | undefined): void {
    try {
      // As in brpc, an unknown method is reported ahead of a damaged payload.
      this.error ??= fault;
      if (!this.error) this.memory.charge(this.#finalCharge, 0);
    } catch (thrown) {
      this.error = asError(thrown);
    }
    if (this.error) this.abandon();
    this.#onEnd(this);
  }

  abandon(): void {
    this.filling?.abandon();
    this.memory.release();
  }
}
