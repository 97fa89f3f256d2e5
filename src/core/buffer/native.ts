// Declares the addon's buffer half. Nothing here validates: callers do.
import { TensorwireError, type ErrorCode } from '../errors.js';
import { loadAddon } from './load-addon.js';

declare const brand: unique symbol;
/** A native IOBuf, freed when this handle is collected. */
export interface NativeIOBuf {
  readonly [brand]: 'IOBuf';
}

export interface HostStats {
  /** Blocks in use in this process: pool memory, and loans made by `appendRef`. */
  readonly liveBlocks: number;
  /** Bytes of pool memory in use in this process. */
  readonly liveBytes: number;
  /** Bytes that this process keeps idle for reuse. */
  readonly pooledBytes: number;
  /** The most that `pooledBytes` can be. */
  readonly poolLimit: number;
  /** Bytes that this thread has copied into or out of IOBufs and received tensors, frame headers included. */
  readonly bytesCopied: number;
}

/** Functions that add bytes return the new length; those that do I/O return a count, or a negative errno. */
interface BufferAddon {
  setHooks(makeError: (code: ErrorCode, message: string) => Error, onRelease: (token: number) => void): void;

  /** Undefined where the runtime forbids external buffers. `contents` is a `Pool::Contents`. */
  allocate(byteLength: number, contents: number): ArrayBuffer | undefined;
  dispose(buffer: ArrayBufferLike): void;
  setPoolLimit(bytes: number): void;
  /** Only where the processor has an instruction for it. */
  readonly crc32c?: (bytes: Uint8Array, crc: number) => number;
  stats(): HostStats;

  iobufCreate(): NativeIOBuf;
  iobufAppendCopy(buf: NativeIOBuf, bytes: Uint8Array, count: number): number;
  /** A `token` of 0 asks for no notice. */
  iobufAppendRef(buf: NativeIOBuf, bytes: Uint8Array, token: number): number;
  iobufAppendShared(buf: NativeIOBuf, other: NativeIOBuf, position: number, count: number): number;
  iobufReserve(buf: NativeIOBuf, area: NativeIOBuf, count: number): number;
  iobufAssign(area: NativeIOBuf, bytes: Uint8Array): void;
  iobufResize(buf: NativeIOBuf, length: number, fill: number): number;
  iobufCut(buf: NativeIOBuf, out: NativeIOBuf, count: number): number;
  iobufPopFront(buf: NativeIOBuf, count: number): number;
  iobufPopBack(buf: NativeIOBuf, count: number): number;
  iobufCopyTo(buf: NativeIOBuf, out: Uint8Array, position: number): number;
  iobufCutTo(buf: NativeIOBuf, target: Uint8Array): number;
  iobufFind(buf: NativeIOBuf, needle: Uint8Array): number;
  iobufEquals(buf: NativeIOBuf, other: NativeIOBuf): boolean;
  iobufSize(buf: NativeIOBuf): number;
  iobufIntact(buf: NativeIOBuf): boolean;
  iobufHostPrefix(buf: NativeIOBuf): number;
  iobufVisit(buf: NativeIOBuf, count: number, visit: (bytes: Uint8Array) => void): void;
  iobufRefCount(buf: NativeIOBuf): number;
  iobufView(buf: NativeIOBuf, index: number): Uint8Array;
  iobufNotifyRelease(buf: NativeIOBuf, token: number): void;
  iobufNotifyDropped(buf: NativeIOBuf, token: number): void;
  iobufWriteTo(buf: NativeIOBuf, fd: number, limit: number): number;
  iobufReadFrom(buf: NativeIOBuf, fd: number, limit: number): number;
}

export const addon = loadAddon() as BufferAddon;

const releaseCallbacks = new Map<number, () => void>();
let lastToken = 0;

/** A token for the addon to hand back when a loan ends, which runs `callback`. */
export function releaseToken(callback: () => void): number {
  releaseCallbacks.set(++lastToken, callback);
  return lastToken;
}

addon.setHooks(
  (code, message) => new TensorwireError(code, message),
  (token) => {
    const callback = releaseCallbacks.get(token);
    releaseCallbacks.delete(token);
    callback?.();
  },
);
