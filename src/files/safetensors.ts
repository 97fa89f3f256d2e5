// A u64 length, a JSON header that gives each tensor's byte range, then the data with no gap.
import { isUtf8 } from 'node:buffer';
import { IOBuf } from '../core/buffer/iobuf.js';
import { appendElements } from '../core/device/span.js';
import { asError, type TensorwireError } from '../core/errors.js';
import type { DType } from '../core/tensor/dtype.js';
import { byteLengthOf, typeText, type Shape } from '../core/tensor/shape.js';
import type { Variable } from '../core/tensor/variable.js';
import { byCodePoint, show } from '../core/text.js';
import type { Contents, TensorEntry } from './entry.js';
import { atOffset, checkHeaderLength, fileError } from './errors.js';
import { cannotHold, plainTensor } from './format-limits.js';
import type { Source } from './source.js';

const LENGTH_SIZE = 8;
/** The reference library's limit. */
const MAX_HEADER = 100_000_000;
const METADATA = '__metadata__';

/** In the order in which the reference library writes tensors: widest first, which keeps each aligned. */
const DTYPES = new Map<string, DType>([
  ['U64', 'uint64'],
  ['I64', 'int64'],
  ['F64', 'float64'],
  ['C64', 'complex64'],
  ['F32', 'float32'],
  ['U32', 'uint32'],
  ['I32', 'int32'],
  ['BF16', 'bfloat16'],
  ['F16', 'float16'],
  ['U16', 'uint16'],
  ['I16', 'int16'],
  ['F8_E4M3', 'float8e4m3fn'],
  ['F8_E5M2', 'float8e5m2'],
  ['I8', 'int8'],
  ['U8', 'uint8'],
  ['BOOL', 'bool'],
]);

interface Described extends Omit<TensorEntry, 'read'> {
  /** From the end of the header. */
  readonly start: number;
}

const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

function parseHeader(bytes: Buffer): Record<string, unknown> {
  let header: unknown;
  try {
    if (!isUtf8(bytes)) throw new Error('it is not UTF-8');
    header = JSON.parse(bytes.toString());
  } catch (thrown) {
    throw fileError(LENGTH_SIZE, 'header', `the header is not JSON: ${asError(thrown).message}`);
  }
  if (isRecord(header)) return header;
  throw fileError(LENGTH_SIZE, 'header', `the header is ${show(header)}, not a JSON object`);
}

function describe(name: string, info: unknown): Described {
  const fail = (field: string, value: unknown, rule: string): TensorwireError =>
    fileError(LENGTH_SIZE, field, `tensor ${show(name)}: ${field} is ${show(value)}; ${rule}`, value);
  if (!isRecord(info)) throw fail('its entry', info, 'it must be an object');
  const dtype = DTYPES.get(info.dtype as string);
  if (dtype === undefined)
    throw fail('dtype', info.dtype, `tensorwire reads ${[...DTYPES.keys()].join(', ')}`);
  const byteLength = atOffset(LENGTH_SIZE, `tensor ${show(name)}`, () =>
    byteLengthOf(dtype, info.shape, 'BAD_FILE'),
  );
  const shape = info.shape as Shape;
  const range = info.data_offsets;
  const [start, end] =
    Array.isArray(range) && range.length === 2 && range.every(Number.isSafeInteger)
      ? (range as number[])
      : [];
  if (start === undefined || start < 0 || end !== start + byteLength) {
    throw fail('data_offsets', range, `${typeText(dtype, shape)} takes a range of ${byteLength} bytes`);
  }
  return { name, dtype, shape, byteLength, start };
}

/** A length that could be a header's, then the start of a JSON object. */
export function isSafetensors(start: Buffer): boolean {
  return (
    start.length > LENGTH_SIZE &&
    start.readUInt32LE(0) > 1 &&
    start.readUInt32LE(4) === 0 &&
    /^\s*\{/.test(start.toString('latin1', LENGTH_SIZE))
  );
}

/** The entries in file order. */
export async function readSafetensors(source: Source): Promise<Contents> {
  const cursor = source.at(0);
  const headerSize = (await cursor.read("the header's length", LENGTH_SIZE)).readBigUInt64LE();
  checkHeaderLength(0, headerSize, MAX_HEADER);
  const header = parseHeader(await cursor.read('the header', headerSize));
  const tensors = Object.entries(header)
    .filter(([name]) => name !== METADATA)
    .map(([name, info]) => describe(name, info))
    .sort((a, b) => a.start - b.start || a.byteLength - b.byteLength);

  const dataStart = cursor.offset;
  const entries = tensors.map(({ start, ...described }): TensorEntry => {
    const field = `tensor ${show(described.name)}`;
    const offset = dataStart + start;
    const end = cursor.offset;
    if (offset !== end) {
      const problem =
        offset < end ? 'overlaps the tensor before it' : `leaves a gap of ${offset - end} bytes before it`;
      throw fileError(end, 'data_offsets', `${field} ${problem}`, start, end - dataStart);
    }
    cursor.skip(field, described.byteLength);
    return { ...described, read: () => source.at(offset).readTensor(field, described) };
  });
  cursor.expectEnd('the last tensor');
  return { entries };
}

/** The same bytes as the reference library writes, with the tensors by reference. */
export function writeSafetensors(variables: ReadonlyMap<string, Variable>): IOBuf {
  const codes = [...DTYPES.keys()];
  const dtypes = [...DTYPES.values()];
  const tensors = [...variables]
    .map(([name, variable]) => {
      const tensor = plainTensor('safetensors', name, variable);
      const order = dtypes.indexOf(tensor.dtype);
      if (order < 0) throw cannotHold('safetensors', name, `is ${tensor.dtype}`);
      if (name === METADATA)
        throw cannotHold('safetensors', name, 'has the name that the format keeps for itself');
      return { name, order, shape: tensor.shape, bytes: tensor.elements };
    })
    .sort((a, b) => a.order - b.order || byCodePoint(a.name, b.name));

  // Joined by hand, since an object would put names that are numbers first.
  let end = 0;
  const fields = tensors.map(({ name, order, shape, bytes }) => {
    const info = { dtype: codes[order], shape, data_offsets: [end, (end += bytes.length)] };
    return `${JSON.stringify(name)}:${JSON.stringify(info)}`;
  });
  const json = Buffer.from(`{${fields.join(',')}}`);
  const header = Buffer.alloc(LENGTH_SIZE + Math.ceil(json.length / 8) * 8, ' ');
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_SIZE));
  json.copy(header, LENGTH_SIZE);
  return tensors.reduce((file, { bytes }) => appendElements(file, bytes), new IOBuf().appendRef(header));
}
