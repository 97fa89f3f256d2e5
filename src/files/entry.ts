import type { DType } from '../tensor/dtype.js';
import type { SelectedRows } from '../tensor/selected-rows.js';
import type { Shape } from '../tensor/shape.js';
import { Tensor, type TensorSpec } from '../tensor/tensor.js';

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

/** A new tensor that `fill` has written whole. If that fails, its memory is freed unseen. */
export async function filledTensor(
  spec: TensorSpec,
  byteLength: number,
  fill: (bytes: Uint8Array) => Promise<void>,
): Promise<Tensor> {
  const tensor = Tensor.allocate(spec, byteLength, 'any');
  try {
    await fill(tensor.bytes);
    return tensor;
  } catch (thrown) {
    tensor.dispose();
    throw thrown;
  }
}
