// The ready-made layout: `tensorwire.TensorInfo` of proto/tensorwire.proto.
import { limitError } from '../base/errors.js';
import { checkLodSize, offsetCount } from '../tensor/lod.js';
import { MAX_RANK } from '../tensor/shape.js';
import type { Tensor } from '../tensor/tensor.js';
import { ProtoReader } from '../wire/proto-reader.js';
import { ProtoWriter } from '../wire/proto-writer.js';
import { checkName, MAX_NAME_BYTES, readLodLevel } from './fluid-message.js';
import { checkDescription, type CheckedTensor, type Layout } from './layout.js';

export const TENSOR_INFO = 'tensorwire.TensorInfo';

interface TensorInfo {
  readonly name: string;
  readonly dtype: string;
  readonly shape: BigInt64Array;
  readonly lod: readonly { readonly offsets: BigInt64Array }[];
}

/** For a message whose `field` is a repeated `TensorInfo`. The tensors follow each other with nothing between. */
export function tensorListLayout(field: string): Layout<Record<string, unknown>> {
  return {
    describe: (message) =>
      (message[field] as TensorInfo[]).map((info) => ({
        ...info,
        lod: info.lod.map(({ offsets }) => offsets),
      })),
    annotate: (tensors) => ({
      [field]: Array.from(tensors, ([name, { dtype, shape, lod }]) => ({
        name,
        dtype,
        shape,
        lod: lod.map((offsets) => ({ offsets })),
      })),
    }),
  };
}

const writer = new ProtoWriter();

/** A `TensorInfo` on its own, as a stream sends one. No schema has to be loaded for it. */
export function writeTensorInfo(name: string, { dtype, shape, lod }: Tensor): Uint8Array {
  checkLodSize(lod.length, offsetCount(lod));
  writer.begin().text(1, checkName('name', name)).text(2, dtype).packed(3, shape);
  for (const level of lod) {
    const mark = writer.open(4);
    writer.packed(1, level).close(mark);
  }
  return writer.finish();
}

export function readTensorInfo(bytes: Uint8Array): CheckedTensor {
  const reader = new ProtoReader('TensorInfo', bytes);
  const info = { name: '', dtype: '', shape: [] as number[], lod: [] as number[][] };
  const readSize = (): void => {
    if (info.shape.push(reader.safeInteger('shape')) > MAX_RANK)
      throw limitError('shape.length', info.shape.length, MAX_RANK);
  };
  while (reader.more) {
    const field = reader.field();
    if (field === 1) info.name = reader.identifier('name', MAX_NAME_BYTES);
    else if (field === 2) info.dtype = reader.identifier('dtype', MAX_NAME_BYTES);
    else if (field === 3) reader.repeated(readSize);
    else if (field === 4) readLodLevel(reader, info.lod);
    else reader.skip();
  }
  return checkDescription(info, info.name, 'BAD_VARIABLE');
}
