// A model's GeneralModelConfig, and holding tensors to it.
import { isMap } from 'node:util/types';
import { checkText, invalid, isList } from '../../../core/checks.js';
import { fieldError, TensorwireError } from '../../../core/errors.js';
import { suggestion } from '../../../core/suggest.js';
import { withHostCopies } from '../../../core/tensor/host-copies.js';
import { checkLod } from '../../../core/tensor/lod.js';
import { byteLengthOf, type Shape } from '../../../core/tensor/shape.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import {
  isStrings,
  isVarintCoded,
  servingTypeOf,
  type ServingTensor,
  type ServingType,
  type ServingValue,
  type StringTensor,
} from '../codec/serving-tensor.js';
import { parsePrototxt, type TextMessage } from '../prototxt.js';

/** One input or output of a Paddle Serving model. */
export interface ModelVariable {
  /** The model's own name for the variable, such as `image_0`. */
  readonly name: string;
  /** The name that callers use for the variable. */
  readonly alias: string;
  /** The type of the elements. */
  readonly type: ServingType;
  /** The fixed sizes in their order, since exporters leave out the batch and others that vary. -1 stands for any size. */
  readonly shape: Shape;
  /** Whether the variable holds sequences, and so may have a LoD. */
  readonly hasLod: boolean;
}

/** The inputs and outputs of a Paddle Serving model, as `parseModelConfig` reads them. */
export interface ModelConfig {
  /** The model's inputs, in order. */
  readonly feed: readonly ModelVariable[];
  /** The model's outputs, in order. */
  readonly fetch: readonly ModelVariable[];
}

/** A value to send with Paddle Serving: a tensor, or one or more strings. */
export type ServingInput = TensorLike | StringTensor | string | readonly string[];
/** Values to send with Paddle Serving, by alias, in a Map or an object. */
export type ServingInputs = ReadonlyMap<string, ServingInput> | Readonly<Record<string, ServingInput>>;

function variablesIn(config: TextMessage, side: 'feed' | 'fetch'): ModelVariable[] {
  const aliases = new Set<string>();
  return config.messages(`${side}_var`).map((variable) => {
    const name = variable.text('name');
    const alias = variable.text('alias_name', name);
    const code = variable.integer(`${side}_type`, 0);
    const type = servingTypeOf(code);
    if (type === undefined) throw variable.error(`${side}_type`, code, 'it must be from 0 to 11, or 20');
    if (aliases.has(alias)) throw variable.error('alias_name', alias, 'it comes twice');
    aliases.add(alias);
    return { name, alias, type, shape: variable.integers('shape'), hasLod: variable.flag('is_lod_tensor') };
  });
}

/** Parses the text of a model's `serving_client_conf.prototxt`. Malformed text throws `BAD_FILE`. */
export function parseModelConfig(text: string): ModelConfig {
  const root = parsePrototxt(checkText('config', text));
  const config = { feed: variablesIn(root, 'feed'), fetch: variablesIn(root, 'fetch') };
  if (config.feed.length > 0 && config.fetch.length > 0) return config;
  throw new TensorwireError('BAD_FILE', 'the configuration needs a feed_var and a fetch_var', {
    field: 'config',
  });
}

export function configOf(config: string | ModelConfig | undefined): ModelConfig | undefined {
  if (typeof config === 'string') return parseModelConfig(config);
  if (config === undefined || (isList(config.feed) && isList(config.fetch))) return config;
  throw invalid('config', config, 'it must be the text of a .prototxt, or what parseModelConfig gives');
}

/** A config does not say where the sizes that it leaves out were, so they may be anywhere. */
function fits(shape: Shape, declared: Shape): boolean {
  let found = 0;
  for (const size of shape) {
    const wanted = declared[found];
    if (wanted !== undefined && (wanted < 0 || wanted === size)) found++;
  }
  return found === declared.length;
}

/** Bare strings are a batch of the declared shape. One item of a batch has that shape itself, as from Paddle's client. */
function batchOf(data: readonly string[], declared: Shape): StringTensor {
  const each = declared.reduce((product, size) => product * size, 1);
  if (declared.length === 0 || each <= 0 || data.length % each !== 0)
    return { type: 'string', data, dims: [data.length] };
  return { type: 'string', data, dims: data.length === each ? declared : [data.length / each, ...declared] };
}

function valueOf(alias: string, input: ServingInput, declared: Shape = []): ServingValue {
  const bare = typeof input === 'string' ? [input] : isList(input) ? (input as readonly string[]) : undefined;
  if (!bare && !(typeof input === 'object' && (input as unknown) !== null && isStrings(input as TensorLike)))
    return Tensor.from(input as TensorLike);
  const { data, dims, lod = [] } = bare ? batchOf(bare, declared) : (input as StringTensor);
  if (!isList(data) || data.length !== byteLengthOf('uint8', dims, 'INVALID_ARGUMENT', 'dims'))
    throw invalid(`${alias}.data`, data, `it must have a string for each element of ${show(dims)}`);
  return {
    type: 'string',
    data: data.map((text) => checkText(alias, text)),
    dims,
    lod: checkLod(lod, 'INVALID_ARGUMENT'),
  };
}

export function checkValue(
  { alias, value }: ServingTensor,
  { type, shape, hasLod }: ModelVariable,
  checkShape: boolean,
): void {
  const given = isStrings(value) ? value.type : value.dtype;
  const field = (part: string): string => `the ${part} of ${show(alias)}`;
  if (given !== type) throw fieldError('MISMATCH', field('dtype'), given, `the model has ${type}`, type);
  if (!checkShape) return;
  if (!fits(value.dims, shape)) {
    throw fieldError(
      'MISMATCH',
      field('shape'),
      value.dims,
      `it must have the model's fixed sizes, ${show(shape)}, in that order`,
      shape,
    );
  }
  if (value.lod?.length && !hasLod)
    throw fieldError('MISMATCH', field('LoD'), value.lod, 'the model has none for it');
}

export function variableNamed(
  alias: string,
  variables: readonly ModelVariable[],
  side: 'input' | 'output',
): ModelVariable {
  const found = variables.find((variable) => variable.alias === alias);
  if (found) return found;
  const known = variables.map((variable) => variable.alias);
  const text = `the model has no ${side} ${show(alias)}; ${suggestion(alias, known)}`;
  throw new TensorwireError('NOT_FOUND', text, { field: side, value: alias });
}

/** Named values as Serving's tensors, each under the model's own name if there are `variables` to say it. */
export function tensorsOf(
  inputs: ServingInputs,
  variables: readonly ModelVariable[] | undefined,
): ServingTensor[] {
  if (typeof inputs !== 'object' || (inputs as unknown) === null || isList(inputs))
    throw invalid('tensors', inputs, 'it must be a Map or an object of tensors by alias');
  const entries = isMap(inputs) ? [...inputs] : Object.entries(inputs);
  return entries.map(([alias, input]) => {
    const variable = variables?.find((known) => known.alias === alias);
    return { name: variable?.name ?? alias, alias, value: valueOf(alias, input, variable?.shape) };
  });
}

/** Gives `use` the tensors, with host copies of those on a GPU whose elements travel as varints, or as text. */
export function withEncodable<R>(
  tensors: readonly ServingTensor[],
  asJson: boolean,
  use: (tensors: ServingTensor[]) => R | Promise<R>,
): Promise<R> {
  return withHostCopies(
    tensors.map(({ value }) => value),
    (values) => use(tensors.map((tensor, index) => ({ ...tensor, value: values[index] ?? tensor.value }))),
    (value) => asJson || isVarintCoded(value),
  );
}

/** Paddle's server finds an input by its `name` alone. The alias serves here too, for a client that has no config. */
export function underAliases(tensors: readonly ServingTensor[], { feed }: ModelConfig): ServingTensor[] {
  const aliases = new Set<string>();
  return tensors.map((tensor) => {
    const named = feed.filter(({ name }) => name === tensor.name);
    const { alias } = named.find((variable) => variable.alias === tensor.alias) ?? named[0] ?? tensor;
    if (aliases.has(alias)) throw fieldError('BAD_VARIABLE', 'input', alias, 'it comes twice');
    aliases.add(alias);
    return { ...tensor, alias };
  });
}

/** All of a model's inputs and no others, checked, and in its order, as Paddle's client sends them. */
export function checkedFeed(tensors: readonly ServingTensor[], { feed }: ModelConfig): ServingTensor[] {
  for (const tensor of tensors) checkValue(tensor, variableNamed(tensor.alias, feed, 'input'), true);
  return feed.map(({ alias }) => {
    const tensor = tensors.find((given) => given.alias === alias);
    if (tensor) return tensor;
    throw invalid(`input ${show(alias)}`, undefined, 'the model needs it');
  });
}
