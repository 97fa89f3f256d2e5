// The fallback's memory: native/core/block.h and arena.h over the engine's allocator, with nothing kept for reuse.
import { TensorwireError } from '../errors.js';
import { onRelease } from './backend.js';
import { stillHolds, zeroedBytes } from './bytes.js';

const SHARED_BLOCK_SIZE = 8 * 1024;

export const counters = { liveBlocks: 0, liveBytes: 0, pooledBytes: 0, poolLimit: 256 << 20, bytesCopied: 0 };

/** A reference count. It starts with the one reference of whoever made it. */
export class RefCount {
  count = 1;
  readonly #onZero: () => void;
  readonly #held: RefCount[] = [];

  constructor(onZero: () => void) {
    this.#onZero = onZero;
  }

  /** Keeps a reference to `other` until this count reaches zero. */
  hold(other: RefCount): void {
    other.count++;
    this.#held.push(other);
  }

  release(): void {
    if (--this.count > 0) return;
    this.#onZero();
    for (const other of this.#held) other.release();
  }
}

/** Reports `token` from the event loop after its last release, since no callback may run inside an IOBuf operation. */
export const releaseNotice = (token: number): RefCount => new RefCount(() => setImmediate(onRelease, token));

export interface Block {
  /** Shared by the loans of one allocation, because disposing of it moves the bytes unless a user has a view. */
  readonly memory: { bytes: Uint8Array; viewed?: boolean };
  /** How many bytes `memory` must still have. */
  readonly size: number;
  readonly borrowed: boolean;
  readonly users: RefCount;
}

/** A range of a block. */
export interface BlockRef {
  readonly block: Block;
  offset: number;
  length: number;
  /** Goes with every reference that is cut or shared from this one, and with no other to the same block. */
  lease?: RefCount | undefined;
}

export const isIntact = ({ block }: BlockRef): boolean => stillHolds(block.memory.bytes, block.size);

export function bytesOf(ref: BlockRef): Uint8Array {
  if (isIntact(ref)) return ref.block.memory.bytes.subarray(ref.offset, ref.offset + ref.length);
  const message = `a borrowed buffer of ${ref.block.size} bytes was detached or shrunk while still in use`;
  throw new TensorwireError('BUFFER_DETACHED', message);
}

/** Counts a block as live. It is apart from the block, so that a finalizer can have it without keeping the memory. */
function countBlock(ownBytes: number): RefCount {
  counters.liveBlocks++;
  counters.liveBytes += ownBytes;
  return new RefCount(() => {
    counters.liveBlocks--;
    counters.liveBytes -= ownBytes;
  });
}

function newBlock(size: number): Block {
  return { memory: { bytes: zeroedBytes(size) }, size, borrowed: false, users: countBlock(size) };
}

let shared: { readonly block: Block; used: number } | undefined;

/** New zeros, which the caller releases. Small ranges share a block. */
export function allocateRange(length: number): BlockRef {
  if (length > SHARED_BLOCK_SIZE / 2) return { block: newBlock(length), offset: 0, length };
  if (shared?.block.users.count && stillHolds(shared.block.memory.bytes, shared.used + length))
    shared.block.users.count++;
  else shared = { block: newBlock(SHARED_BLOCK_SIZE), used: 0 };
  shared.used += length;
  return { block: shared.block, offset: shared.used - length, length };
}

const allocations = new WeakMap<ArrayBufferLike, Block>();
const undisposed = new FinalizationRegistry<RefCount>((users) => {
  users.release();
});

export function allocateBuffer(byteLength: number): ArrayBuffer {
  const block = newBlock(byteLength);
  const buffer = block.memory.bytes.buffer as ArrayBuffer;
  allocations.set(buffer, block);
  undisposed.register(buffer, block.users, block.users);
  return buffer;
}

/** Detaches what `allocateBuffer` gave. Its bytes move to a new buffer, where the IOBufs that borrow them find them. */
export function disposeBuffer(buffer: ArrayBufferLike): void {
  const block = allocations.get(buffer);
  if (block === undefined) return;
  allocations.delete(buffer);
  undisposed.unregister(block.users);
  block.users.release();
  if (block.memory.viewed || buffer.byteLength === 0) return;
  try {
    block.memory.bytes = new Uint8Array(structuredClone(buffer, { transfer: [buffer as ArrayBuffer] }));
  } catch {
    // Newer Nodes refuse to detach a buffer that is marked as untransferable. It is left to the collector.
  }
}

/** A loan of `bytes`, which the caller releases. */
export function borrow(bytes: Uint8Array): BlockRef {
  const [owner, users, { length }] = [allocations.get(bytes.buffer), countBlock(0), bytes];
  if (owner === undefined)
    return { block: { memory: { bytes }, size: length, borrowed: true, users }, offset: 0, length };
  users.hold(owner.users);
  return { block: { ...owner, borrowed: true, users }, offset: bytes.byteOffset, length };
}
