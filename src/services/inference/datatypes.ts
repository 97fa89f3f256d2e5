// The protocol's names for element types.
import { fieldError } from '../../core/errors.js';
import { anyOf } from '../../core/text.js';
import type { ElementType } from '../../schema/signature.js';

/** With the field of `contents` that holds each, where there is one. */
const DATATYPES: readonly (readonly [ElementType, datatype: string, contents?: string])[] = [
  ['bool', 'BOOL', 'bool_contents'],
  ['uint8', 'UINT8', 'uint_contents'],
  ['uint16', 'UINT16', 'uint_contents'],
  ['uint32', 'UINT32', 'uint_contents'],
  ['uint64', 'UINT64', 'uint64_contents'],
  ['int8', 'INT8', 'int_contents'],
  ['int16', 'INT16', 'int_contents'],
  ['int32', 'INT32', 'int_contents'],
  ['int64', 'INT64', 'int64_contents'],
  ['float16', 'FP16'],
  ['bfloat16', 'BF16'],
  ['float32', 'FP32', 'fp32_contents'],
  ['float64', 'FP64', 'fp64_contents'],
  ['bytes', 'BYTES'],
];

export const ELEMENT_TYPES = DATATYPES.map(([dtype]) => dtype);
export const NUMERIC_CONTENTS = [...new Set(DATATYPES.flatMap(([, , contents]) => contents ?? []))];

export const contentsOf = (dtype: ElementType): string | undefined =>
  DATATYPES.find(([each]) => each === dtype)?.[2];

/** `owner` names the tensor. */
export function datatypeOf(owner: string, dtype: ElementType): string {
  const row = DATATYPES.find(([each]) => each === dtype);
  if (row) return row[1];
  throw fieldError('UNSUPPORTED', `the dtype of ${owner}`, dtype, `it must be ${anyOf(ELEMENT_TYPES)}`);
}

export function dtypeOf(owner: string, datatype: unknown): ElementType {
  const row = DATATYPES.find(([, each]) => each === datatype);
  if (row) return row[0];
  const rule = `it must be ${anyOf(DATATYPES.map(([, each]) => each))}`;
  throw fieldError('BAD_VARIABLE', `the datatype of ${owner}`, datatype, rule);
}
