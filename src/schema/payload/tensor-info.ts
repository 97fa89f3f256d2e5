// The ready-made layout: `tensorwire.TensorInfo` of proto/tensorwire.proto.
import { limitError } from '../../core/errors.js';
import type { ProtoReader } from '../../core/protobuf/reader.js';
import { ProtoWriter } from '../../core/protobuf/writer.js';
import { checkLodSize, offsetCount } from '../../core/tensor/lod.js';
import { MAX_RANK } from '../../core/tensor/shape.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { checkDescription, type CheckedTensor, type Layout } from './layout.js';
import type { Meter, Paced } from './meter.js';
import { checkName, readName, skipField } from './paced-fields.js';
import { readLodLevel, sealLod } from './paced-lod.js';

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
    *describe(message) {
      for (const { name, dtype, shape, lod } of message[field] as TensorInfo[]) {
        checkLodSize(lod.length, 0);
        yield { name, dtype, shape, lod: lod.map(({ offsets }) => offsets) };
      }
    },
    annotate(tensors) {
      const infos: object[] = [];
      tensors.forEach(({ dtype, shape, lod }, name) =>
        infos.push({
          name,
          dtype,
          shape,
          lod: lod.length > 0 ? lod.map((offsets) => ({ offsets })) : undefined,
        }),
      );
      // A computed key in a literal is a call into the runtime.
      const fields: Record<string, unknown> = {};
      fields[field] = infos;
      return fields;
    },
    list: field,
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

/** Reads up to the reader's end. */
export function* tensorInfoFrom(reader: ProtoReader, meter: Meter): Paced<CheckedTensor> {
  const info = { name: '', dtype: '', shape: [] as number[], lod: [] as number[][] };
  const readSize = (): void => {
    if (info.shape.push(reader.safeInteger('shape')) > MAX_RANK)
      throw limitError('shape.length', info.shape.length, MAX_RANK);
  };
  while (reader.more) {
    const field = reader.field();
    if (field === 1) info.name = readName(reader, meter, 'name');
    else if (field === 2) info.dtype = readName(reader, meter, 'dtype');
    else if (field === 3) reader.repeated(readSize);
    else if (field === 4) yield* readLodLevel(reader, meter, info.lod);
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
  return checkDescription(info, info.name, yield* sealLod(info.lod, 'BAD_VARIABLE', meter), 'BAD_VARIABLE');
}

export function parseTensorInfo(bytes: Uint8Array, meter: Meter): Paced<CheckedTensor> {
  return tensorInfoFrom(meter.open('TensorInfo', bytes), meter);
}
