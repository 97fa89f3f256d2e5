// The header of NumPy's .npy: a magic string, a version, a length, then a Python dict that is parsed, never run.
import { TensorwireError } from '../core/errors.js';
import type { DType } from '../core/tensor/dtype.js';
import { NO_LOD } from '../core/tensor/lod.js';
import { byteLengthOf, type Shape } from '../core/tensor/shape.js';
import { show } from '../core/text.js';
import type { Cursor } from './cursor.js';
import type { Description } from './entry.js';
import { atOffset, checkHeaderLength, fileError } from './errors.js';
import { pickleError } from './unsupported-formats.js';

const MAGIC = Buffer.from('\x93NUMPY', 'latin1');
/** All that version 1 can hold. Only structured dtypes, which we refuse, need more. */
const MAX_HEADER = 65535;
const ALIGNMENT = 64;
/** NumPy leaves room for the first dimension to grow to this many digits. */
const GROWTH_DIGITS = 21;

const DTYPES = new Map<string, DType>([
  ['b1', 'bool'],
  ['i1', 'int8'],
  ['i2', 'int16'],
  ['i4', 'int32'],
  ['i8', 'int64'],
  ['u1', 'uint8'],
  ['u2', 'uint16'],
  ['u4', 'uint32'],
  ['u8', 'uint64'],
  ['f2', 'float16'],
  ['f4', 'float32'],
  ['f8', 'float64'],
  ['c8', 'complex64'],
  ['c16', 'complex128'],
]);

export interface NpyHeader extends Description {
  readonly bigEndian: boolean;
  readonly fortranOrder: boolean;
}

export function isNpy(start: Buffer): boolean {
  return start.subarray(0, MAGIC.length).equals(MAGIC);
}

/** What follows the key, if it matches `pattern`. */
function valueOf(dict: string, key: string, pattern: RegExp): string | undefined {
  return new RegExp(`['"]${key}['"]\\s*:\\s*${pattern.source}`).exec(dict)?.[1];
}

function unsupported(descr: string, advice: string): TensorwireError {
  return new TensorwireError('UNSUPPORTED', `its dtype is ${show(descr)}; ${advice}`, {
    field: 'descr',
    value: descr,
  });
}

/** Whether the error is for a sound array whose elements no tensor can hold. */
export const isNoTensor = ({ code, field, value }: TensorwireError): boolean =>
  code === 'UNSUPPORTED' && (field === 'descr' || value === 'pickle');

function parseDict(dict: string, offset: number): NpyHeader {
  const fields = valueOf(dict, 'descr', /(\[.*\])/);
  const descr = fields ?? valueOf(dict, 'descr', /['"]([^'"]*)['"]/);
  const order = valueOf(dict, 'fortran_order', /(True|False)\b/);
  const tuple = valueOf(dict, 'shape', /\(([^()]*)\)/);
  if (descr === undefined || order === undefined || tuple === undefined) {
    const problem = `the header is ${show(dict.trim())}; it needs descr, fortran_order and shape`;
    throw fileError(offset, 'header', problem);
  }
  if (/(^|['"])\|?O\d*($|['"])/.test(descr))
    throw pickleError('an object array, stored as a Python pickle', 'numpy');
  if (fields) throw unsupported(descr, 'save each field of a structured array as an array of its own');
  if (/^[<>|]V[12]$/.test(descr))
    throw unsupported(
      descr,
      'NumPy saves bfloat16 and float8 as bytes of no type, so use safetensors for those',
    );
  const dtype = DTYPES.get(descr.replace(/^[<>|=]/, ''));
  if (dtype === undefined)
    throw unsupported(descr, 'a tensor holds bools, integers, floats of up to 64 bits, or complex numbers');
  // Python 2 wrote some integers with an L.
  const sizes = tuple.split(',').map((size) => size.trim().replace(/L$/, ''));
  if (sizes.at(-1) === '') sizes.pop();
  const shape = sizes.map((size) => (/^-?\d+$/.test(size) ? Number(size) : size));
  const byteLength = atOffset(offset, 'the header', () => byteLengthOf(dtype, shape, 'BAD_FILE'));
  return {
    dtype,
    shape: shape as Shape,
    lod: NO_LOD,
    byteLength,
    bigEndian: descr.startsWith('>'),
    fortranOrder: order === 'True',
  };
}

/** Leaves the cursor at the elements, having checked that they, and nothing else, follow. */
export async function readNpyHeader(cursor: Cursor): Promise<NpyHeader> {
  const start = cursor.offset;
  if (!isNpy(await cursor.read('the magic string', Math.min(MAGIC.length, cursor.remaining))))
    throw fileError(start, 'magic', 'it does not start as a .npy file does');
  const version = (await cursor.read('the version', 2)).readUInt8();
  if (version < 1 || version > 3) {
    const problem = `the version is ${version}; it must be 1, 2 or 3`;
    throw fileError(start + MAGIC.length, 'version', problem, version, 3);
  }
  const lengthSize = version === 1 ? 2 : 4;
  const length = (await cursor.read("the header's length", lengthSize)).readUIntLE(0, lengthSize);
  const { offset } = cursor;
  checkHeaderLength(offset - lengthSize, length, MAX_HEADER);
  const header = parseDict(
    (await cursor.read('the header', length)).toString(version === 3 ? 'utf8' : 'latin1'),
    offset,
  );
  cursor.expectEnd('the array', cursor.expect('the array', header.byteLength));
  return header;
}

/** The header that NumPy itself writes; undefined for a dtype that it lacks. */
export function npyHeaderBytes(dtype: DType, shape: Shape): Buffer | undefined {
  const [code] = [...DTYPES].find(([, known]) => known === dtype) ?? [];
  if (code === undefined) return undefined;
  const tuple = shape.length === 1 ? `${shape.join()},` : shape.join(', ');
  const dict = `{'descr': '${code.endsWith('1') ? '|' : '<'}${code}', 'fortran_order': False, 'shape': (${tuple}), }`;
  const room = shape.length > 0 ? GROWTH_DIGITS - String(shape[0]).length : 0;
  const lead = MAGIC.length + 4;
  const header = Buffer.alloc((Math.floor((lead + dict.length + room + 1) / ALIGNMENT) + 1) * ALIGNMENT, ' ');
  header.set([...MAGIC, 1, 0]);
  header.writeUInt16LE(header.length - lead, lead - 2);
  header.write(dict, lead);
  header.write('\n', header.length - 1);
  return header;
}
