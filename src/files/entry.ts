import { basename } from 'node:path';
import type { TensorwireError } from '../core/errors.js';
import type { DType } from '../core/tensor/dtype.js';
import type { Lod } from '../core/tensor/lod.js';
import type { SelectedRows } from '../core/tensor/selected-rows.js';
import type { Shape } from '../core/tensor/shape.js';
import { Tensor } from '../core/tensor/tensor.js';
import { within } from './errors.js';
import { isStandardInput } from './streams.js';

/** Reads a tensor's elements in order, little-endian and row-major, in pieces of any length. */
export interface ElementReader {
  /** Another thread may do the writing, so `target` must be memory that no user can reach yet. One call at a time. */
  fill(target: Uint8Array): Promise<void>;
  close(): Promise<void>;
}

/** A tensor in an open file, whose description has been checked but whose elements have not been read. */
export interface TensorEntry {
  /** The tensor's name. One that its file does not name is named after the file. */
  readonly name: string;
  /** Whether `read` gives a `Tensor` (`dense`) or a `SelectedRows`. */
  readonly kind: 'dense' | 'selected-rows';
  /** The type of the elements. */
  readonly dtype: DType;
  /** The size of each dimension. For selected rows, it is the shape of their values. */
  readonly shape: Shape;
  /** The offsets that divide the rows into sequences. It is empty if there are none. */
  readonly lod: Lod;
  /** The size of the elements, in bytes. */
  readonly byteLength: number;
  /** Reads the tensor straight into new memory, which is yours to dispose of. */
  read(): Promise<Tensor | SelectedRows>;
  /** @internal Reads the elements into the caller's memory. Those of a SelectedRows are its values. */
  open(): ElementReader;
}

/** What a header says of a tensor. */
export type Description = Pick<TensorEntry, 'dtype' | 'shape' | 'lod' | 'byteLength'>;

export type Unnamed = Omit<TensorEntry, 'name'>;
export type Dense = Omit<Unnamed, 'read'> & { read(): Promise<Tensor> };

/** What a format's reader finds in a file. */
export interface Contents {
  readonly entries: readonly TensorEntry[];
  readonly metadata?: ReadonlyMap<string, string>;
  readonly warnings?: readonly string[];
  /** What the file holds that is no tensor, by name, with the error for whoever asks for it. */
  readonly skipped?: ReadonlyMap<string, TensorwireError>;
}

export function denseEntry({ dtype, shape, lod, byteLength }: Description, open: () => ElementReader): Dense {
  const read = async (): Promise<Tensor> => {
    const tensor = Tensor.allocate({ dtype, shape, lod }, byteLength, 'any');
    try {
      const reader = open();
      await reader.fill(tensor.bytes).finally(() => reader.close());
      return tensor;
    } catch (thrown) {
      tensor.dispose();
      throw thrown;
    }
  };
  return { kind: 'dense', dtype, shape, lod, byteLength, read, open };
}

/** The entry, with `context` before the message of each error. */
export function withContext(context: string, entry: TensorEntry): TensorEntry {
  return {
    ...entry,
    read: () => within(context, () => entry.read()),
    open() {
      const reader = entry.open();
      return { fill: (target) => within(context, () => reader.fill(target)), close: () => reader.close() };
    },
  };
}

/** The name of a tensor whose file stores none: the file's own, less a tensor file's extension. */
export function nameFromPath(path: string): string {
  if (isStandardInput(path)) return 'stdin';
  // Paddle names a variable's file after it, dots and all, so other endings are part of the name.
  return basename(path).replace(/(?<=.)\.(npy|tensor|pdtensor|pdiparams)$/i, '');
}
