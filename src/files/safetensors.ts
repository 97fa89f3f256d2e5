// A u64 length, a JSON header that gives each tensor's byte range, then the data with no gap.
import { isUtf8 } from 'node:buffer';
import { checkText, entriesOf } from '../core/checks.js';
import { asError, limitError, type TensorwireError } from '../core/errors.js';
import type { DType } from '../core/tensor/dtype.js';
import { NO_LOD } from '../core/tensor/lod.js';
import { byteLengthOf, typeText, type Shape } from '../core/tensor/shape.js';
import type { Variable } from '../core/tensor/variable.js';
import { byCodePoint, show } from '../core/text.js';
import type { SeekingCursor } from './cursor.js';
import type { Contents, Description } from './entry.js';
import { atOffset, checkHeaderLength, fileError } from './errors.js';
import { cannotHold, plainTensor } from './format-limits.js';
import { keysIn } from './json.js';
import { sizeOf, type Section, type Storables } from './layout.js';

export const LENGTH_SIZE = 8;
/** The reference library's limit. */
export const MAX_HEADER = 100_000_000;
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
  ['F8_E5M2FNUZ', 'float8e5m2fnuz'],
  ['F8_E4M3FNUZ', 'float8e4m3fnuz'],
  ['F8_E8M0', 'float8e8m0'],
  ['F8_E4M3', 'float8e4m3fn'],
  ['F8_E5M2', 'float8e5m2'],
  ['I8', 'int8'],
  ['U8', 'uint8'],
  ['F6_E3M2', 'float6e3m2'],
  ['F6_E2M3', 'float6e2m3'],
  ['F4', 'float4e2m1'],
  ['BOOL', 'bool'],
]);

const CODES = new Map([...DTYPES].map(([code, dtype], order) => [dtype, { code, order }]));

interface Described extends Description {
  readonly name: string;
  /** From the end of the header. */
  readonly start: number;
}

export const isRecord = (value: unknown): value is Record<string, unknown> =>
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
  return { name, dtype, shape, lod: NO_LOD, byteLength, start };
}

/** Refuses a name that comes twice, of which JSON.parse keeps only the last. Gives the metadata's keys in order. */
function checkKeys(json: Buffer): Set<string> {
  const [names, metadataKeys] = [new Set<string>(), new Set<string>()];
  let inMetadata = false;
  for (const { depth, start, end } of keysIn(json)) {
    if (depth > (inMetadata ? 2 : 1)) continue;
    const key = JSON.parse(json.toString('utf8', start, end)) as string;
    if (depth === 2) {
      metadataKeys.add(key);
      continue;
    }
    if (names.has(key))
      throw fileError(LENGTH_SIZE + start, 'name', `the header repeats the name ${show(key)}`, key);
    names.add(key);
    inMetadata = key === METADATA;
  }
  return metadataKeys;
}

/** The format allows only strings. Anything else is no reason to refuse the tensors. */
function metadataOf(given: unknown, keys: Iterable<string>): Pick<Contents, 'metadata' | 'warnings'> {
  if (given === undefined || given === null) return {};
  if (!isRecord(given))
    return { warnings: [`${METADATA} is ${show(given)}, not an object, and is left out`] };
  const metadata = new Map<string, string>();
  const others: string[] = [];
  for (const key of keys) {
    const value = given[key];
    if (typeof value === 'string') metadata.set(key.toWellFormed(), value.toWellFormed());
    else others.push(key);
  }
  const warning = `the metadata under ${show(others)} is not text, and is left out`;
  return { metadata, warnings: others.length > 0 ? [warning] : [] };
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

/** The size of the header that follows `start`, which is a file's first bytes. */
export function headerSizeIn(start: Buffer): bigint {
  const size = start.readBigUInt64LE();
  checkHeaderLength(0, size, MAX_HEADER);
  return size;
}

export interface Header extends Pick<Contents, 'metadata' | 'warnings'> {
  /** In file order, each with where in the file its elements start. */
  readonly tensors: readonly (Description & { readonly name: string; readonly offset: number })[];
}

/** Checks a header against the rest of its file, at the start of which `cursor` is. */
export function describeSafetensors(json: Buffer, cursor: SeekingCursor): Header {
  const header = parseHeader(json);
  const metadataKeys = checkKeys(json);
  const listed = Object.entries(header)
    .filter(([name]) => name !== METADATA)
    .map(([name, info]) => describe(name, info))
    .sort((a, b) => a.start - b.start || a.byteLength - b.byteLength);

  const dataStart = cursor.offset;
  const tensors = listed.map(({ start, ...described }) => {
    const field = `tensor ${show(described.name)}`;
    const offset = dataStart + start;
    const end = cursor.offset;
    if (offset !== end) {
      const problem =
        offset < end ? 'overlaps the tensor before it' : `leaves a gap of ${offset - end} bytes before it`;
      throw fileError(end, 'data_offsets', `${field} ${problem}`, start, end - dataStart);
    }
    cursor.skip(field, described.byteLength);
    return { ...described, offset };
  });
  cursor.expectEnd('the last tensor');
  return { tensors, ...metadataOf(header[METADATA], metadataKeys) };
}

export function checkMetadata(given: unknown = {}): Map<string, string> {
  return new Map(
    entriesOf('metadata', given).map(([key, value]) => [
      checkText('a key of metadata', key),
      checkText(`metadata[${show(key)}]`, value),
    ]),
  );
}

export function safetensorsHolds(name: string, variable: Variable): boolean {
  return (
    variable.kind === 'dense' && variable.lod.length === 0 && CODES.has(variable.dtype) && name !== METADATA
  );
}

/** Joined by hand, since an object would put keys that are numbers first. */
function objectText(fields: Iterable<readonly [key: string, json: string]>): string {
  return `{${Array.from(fields, ([key, json]) => `${JSON.stringify(key)}:${json}`).join(',')}}`;
}

/** The same bytes as the reference library writes. */
export function safetensorsLayout(variables: Storables, metadata: ReadonlyMap<string, string>): Section[] {
  const tensors = [...variables]
    .map(([name, variable]) => {
      const spec = plainTensor('safetensors', name, variable);
      const known = CODES.get(spec.dtype);
      if (known === undefined) throw cannotHold('safetensors', name, `is ${spec.dtype}`);
      if (name === METADATA)
        throw cannotHold('safetensors', name, 'has the name that the format keeps for itself');
      return { name, spec, ...known };
    })
    .sort((a, b) => a.order - b.order || byCodePoint(a.name, b.name));

  let end = 0;
  const fields = tensors.map(({ name, spec, code }): [string, string] => [
    name,
    JSON.stringify({ dtype: code, shape: spec.shape, data_offsets: [end, (end += sizeOf(spec))] }),
  ]);
  if (metadata.size > 0)
    fields.unshift([
      METADATA,
      objectText(Array.from(metadata, ([key, text]) => [key, JSON.stringify(text)])),
    ]);
  const json = Buffer.from(objectText(fields));
  const size = Math.ceil(json.length / 8) * 8;
  if (size > MAX_HEADER) throw limitError("the header's length", size, MAX_HEADER);
  const lead = Buffer.alloc(LENGTH_SIZE + size, ' ');
  lead.writeBigUInt64LE(BigInt(size));
  json.copy(lead, LENGTH_SIZE);
  return [{ lead, names: tensors.map(({ name }) => name), byteLength: end }];
}
