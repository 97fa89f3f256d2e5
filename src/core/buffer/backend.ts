// What lies beneath IOBuf and the pool: the addon, or fallback.ts where that cannot load. Callers validate.

/** The counters of host memory. */
export interface HostStats {
  /** The number of blocks in use in this process: pool memory, and memory that `appendRef` has borrowed. */
  readonly liveBlocks: number;
  /** The bytes of pool memory that are in use in this process. */
  readonly liveBytes: number;
  /** The bytes that this process keeps idle for reuse. */
  readonly pooledBytes: number;
  /** The most idle bytes that the pool keeps, as set by `setPoolLimit`. */
  readonly poolLimit: number;
  /** The bytes that this thread has copied into or out of IOBufs and received tensors, frame headers included. */
  readonly bytesCopied: number;
}

/** Functions that add bytes return the new length; those that do I/O return a count, or a negative errno. */
export interface BufferBackend<Handle> {
  /** Undefined where the runtime forbids external buffers. `contents` is a `Pool::Contents`. */
  allocate(byteLength: number, contents: number): ArrayBuffer | undefined;
  dispose(buffer: ArrayBufferLike): void;
  /** Frees a buffer of the engine's now. The fallback leaves it to the collector. */
  detach(buffer: ArrayBufferLike): void;
  /** As `to.set(from, at)`, for a destination that is too large to stay in the cache. The two must not overlap. */
  copyPastCache(to: Uint8Array, at: number, from: Uint8Array): void;
  setPoolLimit(bytes: number): void;
  stats(): HostStats;

  iobufCreate(): Handle;
  iobufAppendCopy(buf: Handle, bytes: Uint8Array, count: number): number;
  /** A `token` of 0 asks for no notice. */
  iobufAppendRef(buf: Handle, bytes: Uint8Array, token: number): number;
  iobufAppendShared(buf: Handle, other: Handle, position: number, count: number): number;
  iobufReserve(buf: Handle, area: Handle, count: number): number;
  iobufAssign(area: Handle, bytes: Uint8Array): void;
  iobufResize(buf: Handle, length: number, fill: number): number;
  iobufCut(buf: Handle, out: Handle, count: number): number;
  iobufPopFront(buf: Handle, count: number): number;
  iobufPopBack(buf: Handle, count: number): number;
  iobufCopyTo(buf: Handle, out: Uint8Array, position: number): number;
  iobufCutTo(buf: Handle, target: Uint8Array): number;
  iobufFind(buf: Handle, needle: Uint8Array): number;
  iobufEquals(buf: Handle, other: Handle): boolean;
  iobufSize(buf: Handle): number;
  iobufIntact(buf: Handle): boolean;
  iobufHostPrefix(buf: Handle): number;
  iobufVisit(buf: Handle, count: number, visit: (bytes: Uint8Array) => void): void;
  iobufRefCount(buf: Handle): number;
  iobufView(buf: Handle, index: number): Uint8Array;
  iobufNotifyRelease(buf: Handle, token: number): void;
  iobufNotifyDropped(buf: Handle, token: number): void;
  iobufWriteTo(buf: Handle, fd: number, limit: number): number;
  iobufReadFrom(buf: Handle, fd: number, limit: number): number;
}

const releaseCallbacks = new Map<number, () => void>();
let lastToken = 0;

/** A token for the backend to hand back when a loan ends, which runs `callback`. */
export function releaseToken(callback: () => void): number {
  releaseCallbacks.set(++lastToken, callback);
  return lastToken;
}

export function onRelease(token: number): void {
  const callback = releaseCallbacks.get(token);
  releaseCallbacks.delete(token);
  callback?.();
}
