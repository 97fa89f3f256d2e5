// What Fluid and Paddle 2.x have in common.
import { paddleCodeOf } from '../../../core/tensor/paddle-dtype.js';
import type { Message } from '../../../schema/plan.js';
import { int64Bytes, PADDLE_DTYPES, type Draft, type TensorKinds } from '../tensors.js';

export const VARIABLES: TensorKinds = { dtypes: PADDLE_DTYPES, rows: true };

export function variableMessage(draft: Draft): Message {
  const { name, dtype, shape, lod, rows, height } = draft;
  return {
    varname: name,
    type: draft.kind ?? (rows ? 1 : 0),
    data_type: draft.typeCode ?? paddleCodeOf(dtype),
    dims: shape,
    lod_level: draft.lodLevel ?? (lod.length || undefined),
    lod: lod.map((offsets) => ({ lod_data: offsets })),
    slr_height: height,
  };
}

/** A length and the bytes. */
export function sized({ bytes, recordLength }: Pick<Draft, 'bytes' | 'recordLength'>): Uint8Array[] {
  return [int64Bytes(recordLength ?? BigInt(bytes.length)), bytes];
}
