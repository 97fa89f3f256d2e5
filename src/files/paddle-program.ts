// The names of a .pdiparams file's tensors, which only the program file beside it has.
import { readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { asError, TensorwireError } from '../core/errors.js';
import { ProtoReader } from '../core/protobuf/reader.js';
import type { Shape } from '../core/tensor/shape.js';
import { byCodePoint, decodeText, show } from '../core/text.js';
import { readDesc } from './paddle-stream.js';

const DENSE_TENSOR = 7;

/** By name, the shape that the program gives each parameter, where it gives one. */
type Parameters = Map<string, unknown>;

type Tensors = readonly { readonly shape: Shape }[];

/** Follows keys through parsed data of unknown shape. */
function dig(value: unknown, ...keys: (string | number)[]): unknown {
  return keys.reduce(
    (at, key) => (typeof at === 'object' && at !== null ? Reflect.get(at, key) : undefined),
    value,
  );
}

/** Paddle 3's program. */
function parseJson(bytes: Buffer): Parameters {
  // Python's json writes these for an attribute that is not finite. No name or shape is one.
  const text = decodeText(bytes).replace(/([:,[]\s*)(?:NaN|-?Infinity)(?=\s*[,\]}])/g, '$1null');
  const ops = dig(JSON.parse(text), 'program', 'regions', 0, 'blocks', 0, 'ops');
  if (!Array.isArray(ops)) throw new Error('it has no program.regions[0].blocks[0].ops');
  const parameters = ops
    .filter((op) => dig(op, '#') === 'p')
    .map((op): [string, unknown] => {
      const name = dig(op, 'A', 3);
      if (typeof name !== 'string') throw new Error(`a parameter's name is ${show(name)}`);
      return [name, dig(op, 'O', 'TT', 'D', 1)];
    });
  return new Map(parameters);
}

/** Stops at each field that has one of these numbers, for the caller to read, and skips the others. */
function* fieldsOf(reader: ProtoReader, ...wanted: number[]): Generator<number, void, void> {
  while (reader.more) {
    const field = reader.field();
    if (wanted.includes(field)) yield field;
    else reader.skip();
  }
}

/** A reader for each message in this field. */
function messagesIn(reader: ProtoReader, field: number, name: string): ProtoReader[] {
  return Array.from(fieldsOf(reader, field), () => new ProtoReader(name, reader.view()));
}

function readType(reader: ProtoReader): { code: number; shape: Shape | undefined } {
  let code: number | undefined;
  let shape: Shape | undefined;
  for (const field of fieldsOf(reader, 1, 3)) {
    if (field === 1) code = reader.int32();
    else {
      const dense = new ProtoReader('Dense', reader.view());
      ({ shape } = readDesc(dense.required('tensor', messagesIn(dense, 1, 'TensorDesc').at(-1))));
    }
  }
  return { code: reader.required('code', code), shape };
}

/** Paddle 1's and 2's program. proto/paddle_program.proto has the fields. */
function parseProtobuf(bytes: Buffer): Parameters {
  const parameters: Parameters = new Map();
  const blocks = messagesIn(new ProtoReader('Program', bytes), 1, 'Block');
  for (const reader of blocks.flatMap((block) => messagesIn(block, 3, 'Variable'))) {
    let name: string | undefined;
    let type: ProtoReader | undefined;
    let persistable = false;
    for (const field of fieldsOf(reader, 1, 2, 3)) {
      if (field === 1) name = reader.text();
      else if (field === 2) type = new ProtoReader('VariableType', reader.view());
      else persistable = reader.bool();
    }
    name = reader.required('name', name);
    const { code, shape } = readType(reader.required('type', type));
    if (persistable && code === DENSE_TENSOR) parameters.set(name, shape);
  }
  return parameters;
}

/** The paths where a program for these parameters may be. */
export function programPaths(path: string): string[] {
  if (basename(path) === '__params__') return [join(dirname(path), '__model__')];
  const stem = path.replace(/\.[^./]*$/, '');
  return [`${stem}.json`, `${stem}.pdmodel`].filter((candidate) => candidate !== path);
}

/** Throws unless the program has as many parameters as there are tensors, each with the shape that it declares. */
function namesFor(parameters: Parameters, tensors: Tensors): string[] {
  const names = [...parameters.keys()].sort(byCodePoint);
  if (names.length !== tensors.length)
    throw new Error(`it has ${names.length} parameters, and there are ${tensors.length} tensors`);
  for (const [index, name] of names.entries()) {
    const given = parameters.get(name);
    const declared: unknown[] = Array.isArray(given) ? given : [];
    const shape = tensors[index]?.shape ?? [];
    // Paddle's releases disagree on a scalar's shape, and -1 stands for any size.
    const fits =
      declared.length === shape.length && declared.every((size, axis) => size === -1 || size === shape[axis]);
    if (!fits && declared.length > 0 && shape.length > 0) {
      throw new Error(`it has ${show(name)} as ${show(declared)}, and tensor ${index} is ${show(shape)}`);
    }
  }
  return names;
}

/**
 * The names of these tensors, in file order, from the first program beside `path` that fits them.
 * Undefined if there is no program; an error if there is one and none fits, since wrong names are worse than none.
 */
export async function parameterNames(path: string, tensors: Tensors): Promise<string[] | undefined> {
  const problems: string[] = [];
  for (const program of programPaths(path)) {
    try {
      const parse = program.endsWith('.json') ? parseJson : parseProtobuf;
      return namesFor(parse(await readFile(program)), tensors);
    } catch (thrown) {
      if ((thrown as NodeJS.ErrnoException).code === 'ENOENT') continue;
      problems.push(
        `${basename(program)} is not the program of these parameters: ${asError(thrown).message}`,
      );
    }
  }
  if (problems.length === 0) return undefined;
  throw new TensorwireError('BAD_FILE', problems.join('; '), { field: 'program' });
}
