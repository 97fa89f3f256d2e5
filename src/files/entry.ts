import { basename } from 'node:path';
import type { DType } from '../core/tensor/dtype.js';
import type { SelectedRows } from '../core/tensor/selected-rows.js';
import type { Shape } from '../core/tensor/shape.js';
import type { Tensor } from '../core/tensor/tensor.js';
import { isStandardInput } from './streams.js';

/** A tensor in a file: described, checked against the file's size, and not yet read. */
export interface TensorEntry {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: Shape;
  /** Of the elements. */
  readonly byteLength: number;
  /** Reads it straight into new pooled memory, which is the caller's to dispose of. */
  read(): Promise<Tensor | SelectedRows>;
}

/** What a header says of a tensor. */
export type Description = Omit<TensorEntry, 'name' | 'read'>;

/** What a format's reader finds in a file. */
export interface Contents {
  readonly entries: readonly TensorEntry[];
  readonly warnings?: readonly string[];
}

/** The name of a tensor whose file stores none: the file's own, less a tensor file's extension. */
export function nameFromPath(path: string): string {
  if (isStandardInput(path)) return 'stdin';
  // Paddle names a variable's file after it, dots and all, so other endings are part of the name.
  return basename(path).replace(/(?<=.)\.(npy|tensor|pdtensor|pdiparams)$/i, '');
}
