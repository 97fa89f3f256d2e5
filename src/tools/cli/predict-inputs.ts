// How `predict` is told its inputs.
import { existsSync } from 'node:fs';
import { asError, inContext } from '../../core/errors.js';
import type { Shape } from '../../core/tensor/shape.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { printable, show } from '../../core/text.js';
import { expectDeclared, type Signature } from '../../schema/signature.js';
import { BytesTensor } from '../../services/inference/bytes-tensor.js';
import { onlyShape, type Value } from '../../services/inference/values.js';
import { UsageError, type Values } from './command.js';
import { listFlag, textFlag } from './flags.js';
import { bytesAt, dataText, denseTensors } from './inputs.js';
import { jsonArraysIn, stringsOf, tensorOf, type JsonArray } from './json-tensors.js';

export const inputFlags = {
  data: {
    ...textFlag('JSON', 'inputs as in {"a": [[1, 2]], "b": "text"}, or @FILE, or @- for standard input'),
    short: 'd',
  },
  text: listFlag('NAME=TEXT', 'a string input; repeat it for a batch'),
  bytes: listFlag('NAME=FILE', "a string input that holds a file's bytes; repeat it for a batch"),
};

function split(pair: string): [string | undefined, string] {
  const [, name, rest = pair] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
  return [name, rest];
}

/** `form` is as the help has it. */
export function pairOf(flag: string, form: string, pair: string): [string, string] {
  const [name, rest] = split(pair);
  if (name === undefined) throw new UsageError(`--${flag} is ${show(pair)}; it must be ${form}`);
  return [name, rest];
}

function grouped<T>(pairs: readonly (readonly [string, T])[]): [string, T[]][] {
  const groups = new Map<string, T[]>();
  for (const [name, item] of pairs) groups.set(name, [...(groups.get(name) ?? []), item]);
  return [...groups];
}

function byName<T>(entries: readonly (readonly [string, T])[]): Map<string, T> {
  const inputs = new Map<string, T>();
  for (const [name, input] of entries) {
    if (inputs.has(name)) throw new UsageError(`the input ${show(name)} is given twice`);
    inputs.set(name, input);
  }
  return inputs;
}

async function tensorsIn(files: readonly string[]): Promise<[string, Tensor][]> {
  const entries: [string, Tensor][] = [];
  for (const word of files) {
    const [given, path] = existsSync(word) ? [undefined, word] : split(word);
    const tensors = await denseTensors(path);
    if (given !== undefined && tensors.size !== 1)
      throw new UsageError(`${printable(word)} names one input, but the file has ${tensors.size} tensors`);
    for (const [name, tensor] of tensors) entries.push([given ?? name, tensor]);
  }
  return entries;
}

const textsIn = (texts: readonly string[]): [string, string][] =>
  texts.map((pair) => pairOf('text', 'NAME=TEXT', pair));

export async function servingInputs(
  files: readonly string[],
  texts: readonly string[],
): Promise<Map<string, Tensor | string[]>> {
  return byName<Tensor | string[]>([...(await tensorsIn(files)), ...grouped(textsIn(texts))]);
}

/** Leading sizes of 1 may be left out, so that one item needs no brackets for its batch. */
const padded = (shape: Shape, declared: Shape): Shape => [...declared.slice(shape.length).fill(1), ...shape];

function valueOf(name: string, array: JsonArray, signature: Signature): Value {
  const { dtype, shape: declared } = expectDeclared(signature, 'inputs', name);
  const shape = padded(array.shape, declared);
  return dtype === 'bytes'
    ? BytesTensor.from(stringsOf(name, array), shape)
    : tensorOf(name, { ...array, shape }, dtype);
}

/** Where the signature leaves a choice, the strings are the batch. */
function batchOf(name: string, strings: readonly (string | Uint8Array)[], signature: Signature): BytesTensor {
  const { shape } = expectDeclared(signature, 'inputs', name);
  const open = shape.indexOf(-1);
  const firstOpen = shape.map((size, axis) => (size === -1 && axis > open ? 1 : size));
  return BytesTensor.from(strings, onlyShape(firstOpen, strings.length));
}

/** The signature gives JSON its dtypes and strings their shapes, and is asked for only if there are any. */
export async function modelInputs(
  files: readonly string[],
  { data, text, bytes }: Values<typeof inputFlags>,
  askSignature: () => Promise<Signature>,
): Promise<Map<string, Value>> {
  const inputs: [string, Value][] = await tensorsIn(files);
  const strings: [string, string | Uint8Array][] = textsIn(text);
  for (const [name, path] of bytes.map((pair) => pairOf('bytes', 'NAME=FILE', pair)))
    strings.push([name, await bytesAt(path)]);
  if (data === undefined && strings.length === 0) return byName(inputs);
  const json = await dataText(data ?? '{}');
  const signature = await askSignature();
  try {
    for (const [name, array] of jsonArraysIn(json)) inputs.push([name, valueOf(name, array, signature)]);
  } catch (thrown) {
    throw inContext('--data', asError(thrown));
  }
  for (const [name, batch] of grouped(strings)) inputs.push([name, batchOf(name, batch, signature)]);
  return byName(inputs);
}
