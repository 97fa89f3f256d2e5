// A Tensor of Paddle Serving, whose elements are inside the message. proto/paddle_serving.proto has the schema.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { countCopy } from '../../../core/buffer/pool.js';
import { appendElements } from '../../../core/device/span.js';
import { asError, fieldError, inContext, limitError } from '../../../core/errors.js';
import { appendField, built } from '../../../core/protobuf/parts.js';
import { DELIMITED, VARINT, type ProtoReader } from '../../../core/protobuf/reader.js';
import { SCALARS, type Scalar } from '../../../core/protobuf/scalars.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { elementBits, type DType } from '../../../core/tensor/dtype.js';
import { checkLodSize, offsetCount, type Lod } from '../../../core/tensor/lod.js';
import { byteLengthOf, MAX_RANK, type Shape } from '../../../core/tensor/shape.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import type { Placer } from '../../../schema/payload/filling.js';
import type { Meter, Paced } from '../../../schema/payload/meter.js';
import {
  checkName,
  copyInto,
  countVarints,
  eachVarint,
  readName,
  readText,
  skipField,
} from '../../../schema/payload/paced-fields.js';
import { newLevel, pushOffset, sealLod } from '../../../schema/payload/paced-lod.js';
import { badVariable } from './errors.js';

/** A tensor of strings for Paddle Serving, in the form that onnxruntime's string tensors have. */
export interface StringTensor {
  /** Tells a tensor of strings from a tensor of numbers. */
  readonly type: 'string';
  /** The strings, in row-major order. */
  readonly data: readonly string[];
  /** The size of each dimension, outermost first. */
  readonly dims: Shape;
  /** The offsets that divide the rows into sequences, if there are any. */
  readonly lod?: Lod;
}

/** An input or an output of Paddle Serving as it is received: a tensor of numbers or of strings. */
export type ServingValue = Tensor | StringTensor;
/** A dtype, or `string` for a tensor of strings. */
export type ServingType = DType | 'string';

export interface ServingTensor {
  /** The model's own name for the variable. */
  readonly name: string;
  /** The name that callers use. */
  readonly alias: string;
  readonly value: ServingValue;
}

export const isStrings = (value: { readonly type: string }): value is StringTensor => value.type === 'string';

const STRINGS = 9;
const RAW = 15;
const MAX_STRINGS = 1024 * 1024;
const MAX_INT32 = 2 ** 31 - 1;

/** How the elements of one type are written. */
interface Encoding {
  readonly code: number;
  readonly type: ServingType;
  readonly field: number;
  /** Of one value in that field. A complex number is two. */
  readonly scalar?: Scalar | undefined;
  /** Paddle's server drops an input of this type with no more than a log line. */
  readonly unimplemented?: true;
}

const ENCODINGS: readonly Encoding[] = [
  { code: 0, type: 'int64', field: 1, scalar: SCALARS.int64 },
  { code: 1, type: 'float32', field: 2, scalar: SCALARS.float },
  { code: 2, type: 'int32', field: 3, scalar: SCALARS.int32 },
  { code: 3, type: 'float64', field: 4, scalar: SCALARS.double, unimplemented: true },
  { code: 4, type: 'int16', field: RAW, unimplemented: true },
  { code: 5, type: 'float16', field: RAW },
  { code: 6, type: 'bfloat16', field: RAW, unimplemented: true },
  { code: 7, type: 'uint8', field: RAW },
  { code: 8, type: 'int8', field: RAW },
  { code: 9, type: 'bool', field: 6, scalar: SCALARS.bool, unimplemented: true },
  { code: 10, type: 'complex64', field: 7, scalar: SCALARS.float, unimplemented: true },
  { code: 11, type: 'complex128', field: 8, scalar: SCALARS.double, unimplemented: true },
  { code: 20, type: 'string', field: STRINGS },
];

export const servingTypeOf = (code: number): ServingType | undefined =>
  ENCODINGS.find((encoding) => encoding.code === code)?.type;

/** Whether encoding has to read the elements, and so needs them on the host. */
export const isVarintCoded = (value: object): boolean =>
  ENCODINGS.some(
    ({ type, scalar }) => scalar?.wireType === VARINT && 'dtype' in value && type === value.dtype,
  );

/** A request's LoD is all its levels, each opened by a 0. A reply's is one level. */
export type Direction = 'request' | 'reply';

function flatLod(lod: Lod, direction: Direction): number[] {
  checkLodSize(lod.length, offsetCount(lod));
  if (direction === 'reply' && lod.length > 1)
    throw fieldError('UNSUPPORTED', 'lod.length', lod.length, 'a reply carries one level', 1);
  for (const [index, level] of lod.entries()) {
    if (level.length === 0 || (direction === 'request' && (level[0] !== 0 || level[1] === 0))) {
      throw fieldError(
        'UNSUPPORTED',
        `lod[${index}]`,
        level,
        'Serving opens a level at each 0, so it must have exactly one, at its start',
      );
    }
    if ((level.at(-1) ?? 0) > MAX_INT32) throw limitError('a LoD offset', level.at(-1) ?? 0, MAX_INT32);
  }
  return lod.flat();
}

const writer = new ProtoWriter();

function appendValues(out: IOBuf, value: ServingValue, { field, scalar }: Encoding): void {
  if (isStrings(value)) {
    writer.begin();
    for (const text of value.data) writer.text(STRINGS, text);
    out.appendRef(writer.finish());
  } else if (value.byteLength > 0) {
    const varints = scalar?.wireType === VARINT;
    writer.begin();
    if (varints)
      for (const element of value.data)
        writer.varint(value.dtype === 'bool' ? Number(element !== 0) : element);
    appendField(out, field, appendElements(new IOBuf(), varints ? writer.finish() : value.elements));
  }
}

/** What C++ protobuf would write. Floats and raw elements are referred to, not copied. */
export function encodeServingTensor(
  { name, alias, value }: ServingTensor,
  direction: Direction,
  anyDtype: boolean,
): IOBuf {
  const type = isStrings(value) ? value.type : value.dtype;
  const encoding = ENCODINGS.find((known) => known.type === type);
  if (encoding === undefined) throw fieldError('UNSUPPORTED', 'dtype', type, 'Serving has no code for it');
  if (encoding.unimplemented && !anyDtype)
    throw fieldError(
      'UNSUPPORTED',
      'dtype',
      type,
      'Paddle Serving does not implement it; set anyDtype to send it all the same',
    );
  for (const size of value.dims) if (size > MAX_INT32) throw limitError('a dimension', size, MAX_INT32);
  const lod = flatLod(value.lod ?? [], direction);
  return built(new IOBuf(), (out) => {
    if (encoding.field < RAW) appendValues(out, value, encoding);
    writer.begin();
    if (encoding.code !== 0) writer.integer(10, encoding.code);
    writer.packed(11, value.dims).packed(12, lod);
    if (checkName('name', name)) writer.text(13, name);
    if (checkName('alias', alias)) writer.text(14, alias);
    out.appendCopy(writer.finish());
    if (encoding.field === RAW) appendValues(out, value, encoding);
  });
}

interface Outline {
  name: string;
  alias: string;
  code: number;
  readonly shape: number[];
  readonly lod: number[][];
  /** Where its fields start. */
  readonly start: number;
  /** By field, how many values it has; for raw elements, how many bytes. */
  readonly counts: Map<number, number>;
}

/** Steps over one occurrence of a field of elements, and says how many it had. */
function* countValues(reader: ProtoReader, meter: Meter, field: number): Paced<number> {
  const scalar = ENCODINGS.find((encoding) => encoding.field === field)?.scalar ?? SCALARS.uint32;
  const size = scalar?.array?.BYTES_PER_ELEMENT ?? 1;
  const packed = reader.wireType === DELIMITED && field !== STRINGS;
  if (packed && scalar?.wireType !== VARINT) return reader.packedFixed(size).length / size;
  if (packed) return yield* countVarints(reader, meter);
  yield* skipField(reader, meter);
  return 1;
}

function* outlineOf(reader: ProtoReader, meter: Meter, direction: Direction): Paced<Outline> {
  const start = reader.position;
  const outline: Outline = { name: '', alias: '', code: 0, shape: [], lod: [], start, counts: new Map() };
  const { shape, lod, counts } = outline;
  const readSize = (): void => {
    if (shape.push(reader.int32()) > MAX_RANK) throw limitError('shape.length', shape.length, MAX_RANK);
  };
  let offsets = 0;
  const readOffset = (): void => {
    const offset = reader.int32();
    if (lod.length === 0 || (direction === 'request' && offset === 0)) lod.push(newLevel());
    checkLodSize(lod.length, ++offsets);
    pushOffset(lod.at(-1) as number[], offset, meter);
  };
  while (reader.more) {
    const field = reader.field();
    // Raw elements are not a repeated field, so the last occurrence is the one.
    if (field === RAW) counts.set(RAW, reader.view().length);
    else if (field <= STRINGS)
      counts.set(field, (yield* countValues(reader, meter, field)) + (counts.get(field) ?? 0));
    else if (field === 10) outline.code = reader.int32();
    else if (field === 11) reader.repeated(readSize);
    else if (field === 12) yield* eachVarint(reader, meter, readOffset);
    else if (field === 13) outline.name = readName(reader, meter, 'name');
    else if (field === 14) outline.alias = readName(reader, meter, 'alias_name');
    else yield* skipField(reader, meter);
    if (meter.due(2)) yield;
  }
  return outline;
}

/** Paddle's client ignores `elem_type` in a reply, so a server may leave it out; the field or the config then tells. */
function encodingOf({ code, counts }: Outline, expected: ServingType | undefined): Encoding {
  const used = [...counts].filter(([, count]) => count > 0).map(([field]) => field);
  const unstated = code === 0 && !used.includes(1);
  const fits = ({ field, type }: Encoding): boolean =>
    used.length === 0 || field === RAW ? type === expected : used.includes(field);
  const encoding =
    (unstated ? ENCODINGS.find(fits) : undefined) ?? ENCODINGS.find((known) => known.code === code);
  if (encoding === undefined) throw badVariable('elem_type', code, 'it must be from 0 to 11, or 20', 20);
  const stray = used.find((field) => field !== encoding.field);
  if (stray === undefined) return encoding;
  throw badVariable(
    'the field of the elements',
    stray,
    `${encoding.type} is carried in field ${encoding.field}`,
    encoding.field,
  );
}

/** For strings and raw elements, Paddle's client sends its config's shape, which leaves the batch out. */
function shapeFor(count: number, given: Shape, { field }: Encoding, direction: Direction): Shape {
  const fromConfig = direction === 'request' && (field === RAW || field === STRINGS);
  const open = fromConfig ? given.indexOf(-1) : -1;
  const size = byteLengthOf('uint8', open < 0 ? given : given.with(open, 1), 'BAD_VARIABLE');
  if (fromConfig && count % size === 0 && (open >= 0 || count > size))
    return open < 0 ? [count / size, ...given] : given.with(open, count / size);
  if (open < 0 && count === size) return given;
  throw badVariable('the number of elements', count, `the shape is [${given.join(', ')}]`, size);
}

/** Goes over the tensor's fields again, and runs `read` at each occurrence of this one. */
function* eachOccurrence(
  reader: ProtoReader,
  meter: Meter,
  { start }: Outline,
  field: number,
  read: () => Paced,
): Paced {
  for (reader.position = start; reader.more;) {
    yield* reader.field() === field ? read() : skipField(reader, meter);
    if (meter.due(2)) yield;
  }
}

/** Reads one occurrence of the field of elements after another. */
function filler(
  { bytes: target, data }: Tensor,
  reader: ProtoReader,
  meter: Meter,
  { scalar }: Encoding,
): () => Paced {
  let next = 0;
  const size = data.BYTES_PER_ELEMENT;
  const readOne = (): void => {
    data[next++] = scalar?.read(reader) as number;
  };
  return () => {
    if (scalar && (scalar.wireType === VARINT || reader.wireType !== DELIMITED))
      return eachVarint(reader, meter, readOne);
    const run = reader.view();
    const offset = scalar ? next * size : 0;
    next += run.length / size;
    countCopy(run.length);
    // Raw elements of another length are an earlier occurrence, which the last replaces.
    return copyInto(target, offset, (scalar ?? run.length === target.length) ? run : NO_BYTES, meter);
  };
}

/** Checks the whole description, and only then places the tensor and copies its elements, once. */
export function* decodeServingTensor(
  reader: ProtoReader,
  placer: Placer,
  direction: Direction,
  typeOf?: (alias: string) => ServingType | undefined,
): Paced<ServingTensor> {
  const { meter } = placer;
  const outline = yield* outlineOf(reader, meter, direction);
  const { name } = outline;
  const alias = outline.alias || name;
  try {
    const encoding = encodingOf(outline, typeOf?.(alias));
    const { type, field, scalar } = encoding;
    const first = outline.lod[0]?.[0] ?? 0;
    if (direction === 'request' && first !== 0) throw badVariable('lod[0]', first, 'it must be 0', 0);
    const lod = yield* sealLod(outline.lod, 'BAD_VARIABLE', meter);
    const values = outline.counts.get(field) ?? 0;
    if (type === 'string') {
      if (values > MAX_STRINGS) throw limitError('the number of strings', values, MAX_STRINGS);
      const data: string[] = [];
      const dims = shapeFor(values, outline.shape, encoding, direction);
      yield* eachOccurrence(reader, meter, outline, STRINGS, function* () {
        meter.holdMember('list', data.length);
        data.push(yield* readText(reader, meter));
      });
      return { name, alias, value: { type, data, dims, lod } };
    }
    const byteLength = values * (scalar?.array?.BYTES_PER_ELEMENT ?? 1);
    const shape = shapeFor((8 * byteLength) / elementBits(type), outline.shape, encoding, direction);
    const { tensor, host } = placer.inMessage({ dtype: type, shape, lod }, byteLength, alias);
    yield* eachOccurrence(reader, meter, outline, field, filler(host, reader, meter, encoding));
    return { name, alias, value: tensor };
  } catch (thrown) {
    throw inContext(`tensor ${show(alias)}`, asError(thrown));
  }
}
