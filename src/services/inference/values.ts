// From what a program gives as a model's tensors to the two classes that carry them.
import { isUint8Array } from 'node:util/types';
import { checkText, entriesOf, isList } from '../../core/checks.js';
import type { Elements } from '../../core/device/span.js';
import { asError, inContext } from '../../core/errors.js';
import type { Shape } from '../../core/tensor/shape.js';
import { Tensor, type TensorLike } from '../../core/tensor/tensor.js';
import {
  declarationOf,
  tensorText,
  type Role,
  type Signature,
  type TensorType,
} from '../../schema/signature.js';
import { BytesTensor, joinStrings, type Strings } from './bytes-tensor.js';

/** A model's input or output as it is received: a tensor of numbers or of strings. */
export type Value = Tensor | BytesTensor;
/** A model's input or output as it may be given: a tensor, or strings that stand for a `BytesTensor`. */
export type ValueLike = TensorLike | BytesTensor | Strings;
/** A model's inputs or outputs by name, in a Map or an object. One that is undefined is left out. */
export type Values =
  ReadonlyMap<string, ValueLike | undefined> | Readonly<Record<string, ValueLike | undefined>>;

/** A value's bytes as they travel. Only strings are copied. */
export const rawOf = (value: Value): Elements =>
  value instanceof BytesTensor ? joinStrings(value) : value.elements;

/** The only shape of the declared kind that has `count` elements, if there is just one. */
export function onlyShape(declared: Shape, count: number): Shape | undefined {
  const known = declared.reduce((product, size) => product * Math.abs(size), 1);
  const open = declared.filter((size) => size === -1).length;
  const rest = count / known;
  if (rest !== 1 && !(open === 1 && Number.isInteger(rest))) return undefined;
  return declared.map((size) => (size === -1 ? rest : size));
}

function valueOf(given: unknown, declared: TensorType | undefined): Value {
  if (given instanceof BytesTensor) return given;
  if (
    typeof given === 'string' ||
    (isList(given) && (declared?.dtype ?? 'bytes') === 'bytes') ||
    (isUint8Array(given) && declared?.dtype === 'bytes')
  ) {
    const strings = BytesTensor.from(given as Strings);
    const shape = declared && strings.shape.length <= 1 && onlyShape(declared.shape, strings.size);
    return shape ? new BytesTensor(strings.values, shape) : strings;
  }
  // onnxruntime's tensors of strings.
  const like = given as TensorLike | undefined;
  return like?.type === 'string'
    ? BytesTensor.from(like.data as Strings, like.dims)
    : Tensor.from(given as TensorLike);
}

/** A string or a flat list of them takes the shape that the signature leaves for it. Names that are not `wanted` are passed over. */
export function valuesOf(
  role: Role,
  given: unknown,
  signature: Signature | undefined,
  wanted?: readonly string[],
): Map<string, Value> {
  const values = new Map<string, Value>();
  for (const [key, value] of entriesOf(role, given)) {
    const name = checkText(role, key);
    if (value === undefined || wanted?.includes(name) === false) continue;
    try {
      values.set(name, valueOf(value, signature && declarationOf(signature, role, name)));
    } catch (thrown) {
      throw inContext(tensorText(role, name), asError(thrown));
    }
  }
  return values;
}
