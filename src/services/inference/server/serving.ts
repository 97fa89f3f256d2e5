// Puts a model behind Paddle Serving's call. The model's own signature and batcher hold there too.
import { isUtf8 } from 'node:buffer';
import { invalid } from '../../../core/checks.js';
import { fieldError } from '../../../core/errors.js';
import { anyOf } from '../../../core/text.js';
import { refusing } from '../../../rpc/server/signatures.js';
import { declarationOf, tensorText, type ElementType, type Role } from '../../../schema/signature.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { isStrings, type ServingValue } from '../../paddle/codec/serving-tensor.js';
import { ServingServer } from '../../paddle/serving/server.js';
import { BytesTensor } from '../bytes-tensor.js';
import { onlyShape, type Value } from '../values.js';
import type { Model } from './model.js';

/** The types that Paddle's clients handle, with their numbers in a config. */
const CODES: Readonly<Partial<Record<ElementType, number>>> = {
  int64: 0,
  float32: 1,
  int32: 2,
  float16: 5,
  uint8: 7,
  int8: 8,
  bytes: 20,
};

/** The .prototxt that Paddle's clients load. Its shapes leave the batch out. Throws if they could not call the model. */
export function servingConfigOf({ name: model, signature, decoupled }: Model): string {
  if (decoupled) throw invalid('model', model, 'it is decoupled, and a call of Serving has one reply');
  const variables = (role: Role, side: string): string[] =>
    Object.entries(signature[role]).map(([name, { dtype, shape }]) => {
      const code = CODES[dtype];
      if (code === undefined) {
        const rule = `Serving's clients have only ${anyOf(Object.keys(CODES))}`;
        throw fieldError('UNSUPPORTED', `the dtype of ${tensorText(role, name)}`, dtype, rule);
      }
      const sizes = shape.slice(shape[0] === -1 ? 1 : 0).map((size) => ` shape: ${size}`);
      const quoted = JSON.stringify(name);
      return `${side}_var { name: ${quoted} alias_name: ${quoted} ${side}_type: ${code}${sizes.join('')} }\n`;
    });
  return [...variables('inputs', 'feed'), ...variables('outputs', 'fetch')].join('');
}

function inputOf(name: string, value: ServingValue, { signature }: Model): Value {
  if (value.lod?.length)
    throw fieldError('MISMATCH', `the LoD of ${tensorText('inputs', name)}`, value.lod, 'the model has none');
  const input = isStrings(value) ? BytesTensor.from(value.data, value.dims) : value;
  const declared = declarationOf(signature, 'inputs', name)?.shape ?? [];
  // Paddle's client leaves the batch out of the shape of strings and raw elements. One item looks like that too.
  const isOneItem =
    declared[0] === -1 &&
    input.shape.length === declared.length - 1 &&
    onlyShape(declared, input.size)?.[0] === 1;
  if (!isOneItem) return input;
  const shape = [1, ...input.shape];
  if (input instanceof BytesTensor) return new BytesTensor(input.values, shape);
  return input.device === 'cpu' ? Tensor.wrap(input.bytes, shape, { dtype: input.dtype }) : input;
}

function outputOf(name: string, value: Value): ServingValue {
  if (!(value instanceof BytesTensor)) return value;
  const index = value.values.findIndex((bytes) => !isUtf8(bytes));
  if (index < 0) return { type: 'string', data: value.texts(), dims: value.shape };
  const field = `element ${index} of ${tensorText('outputs', name)}`;
  throw fieldError('UNSUPPORTED', field, value.values[index], "Serving's strings must be UTF-8");
}

/** `find` is asked for each call, so that a newer version takes over. */
export const servingServerOf = (find: () => Model): ServingServer =>
  new ServingServer(async ({ inputs, fetch }, { signal }) => {
    const model = find();
    const values = refusing(
      () => new Map(Array.from(inputs, ([name, value]) => [name, inputOf(name, value, model)])),
    );
    const { outputs } = await model.infer(values, { outputs: fetch, signal });
    return new Map(Array.from(outputs, ([name, value]) => [name, outputOf(name, value)]));
  });
