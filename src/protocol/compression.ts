import { promisify } from 'node:util';
import { deflate, deflateSync, gunzip, gunzipSync, gzip, gzipSync, inflate, inflateSync } from 'node:zlib';
import { snappyCompress, snappyUncompress } from 'hysnappy';
import type * as Snappy from 'snappy';
import { ignore } from '../core/abort.js';
import { checkChoice } from '../core/checks.js';
import { asError, fieldError, limitError, TensorwireError } from '../core/errors.js';
import { optionalAddon } from '../core/package.js';

/** The names of the compressions, in the order of brpc's `compress_type`. */
export const COMPRESSIONS = ['none', 'snappy', 'gzip', 'zlib'] as const;
/** How a message is compressed on the wire. Only baidu_std has `snappy`. */
export type Compression = (typeof COMPRESSIONS)[number];

export function compressTypeOf(compression: unknown = 'none'): number {
  return COMPRESSIONS.indexOf(checkChoice('compression', compression, COMPRESSIONS));
}

const LIMIT_FIELD = 'the decompressed size';
const LIMIT_OPTION = 'maxDecompressedSize';
/** Snappy's densest element makes 64 bytes from 3. */
const SNAPPY_MAX_RATIO = 22;
/** Each chunk of output is a trip to another thread and back. */
const LATER_CHUNK = 256 * 1024;

let loaded: { snappy: typeof Snappy | undefined } | undefined;
/** Loaded on first use, since most programs never compress. Where it cannot load, WebAssembly works on this thread. */
const snappy = (): typeof Snappy | undefined =>
  (loaded ??= { snappy: optionalAddon('snappy') as typeof Snappy | undefined }).snappy;

function compressionOf(compressType: number): Compression {
  const compression = COMPRESSIONS[compressType];
  if (compression !== undefined) return compression;
  throw fieldError(
    'UNSUPPORTED',
    'compress_type',
    compressType,
    'it must be 0, 1 (snappy), 2 (gzip) or 3 (zlib)',
    3,
  );
}

export function compress(compressType: number, message: Uint8Array): Uint8Array {
  switch (compressionOf(compressType)) {
    case 'none':
      return message;
    case 'snappy':
      return snappy()?.compressSync(message) ?? snappyCompress(message);
    case 'gzip':
      return gzipSync(message);
    case 'zlib':
      return deflateSync(message);
  }
}

/** On another thread, so `message` must be memory that no user can reach. */
export async function compressLater(compressType: number, message: Uint8Array): Promise<Uint8Array> {
  const compression = compressionOf(compressType);
  if (compression === 'snappy') return snappy()?.compress(message) ?? snappyCompress(message);
  return promisify(compression === 'gzip' ? gzip : deflate)(message, { chunkSize: LATER_CHUNK });
}

/** A raw snappy block starts with its length, which the library would allocate unchecked. */
function snappySize(block: Uint8Array, maxSize: number): number {
  const lengthEnd = block.subarray(0, 5).findIndex((byte) => byte < 0x80) + 1;
  if (lengthEnd === 0) throw new Error('it does not start with a length');
  const size = block.subarray(0, lengthEnd).reduceRight((sum, byte) => sum * 0x80 + (byte & 0x7f), 0);
  if (size > maxSize) throw limitError(LIMIT_FIELD, size, maxSize, LIMIT_OPTION);
  if (size > block.length * SNAPPY_MAX_RATIO)
    throw new Error(`${block.length} bytes cannot hold the ${size} it claims`);
  return size;
}

function faultOf(cause: unknown, compression: Compression, maxSize: number): TensorwireError {
  if (cause instanceof TensorwireError) return cause;
  if ((cause as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') {
    const text = `${LIMIT_FIELD} is over the limit of ${maxSize} (${LIMIT_OPTION})`;
    return new TensorwireError('LIMIT_EXCEEDED', text, { field: LIMIT_FIELD, limit: maxSize });
  }
  const text = `the message is not valid ${compression}: ${asError(cause).message}`;
  return new TensorwireError('BAD_MESSAGE', text, { field: 'message', cause });
}

/** Never allocates much over `maxSize`, whatever the input claims. */
export function decompress(compressType: number, message: Uint8Array, maxSize: number): Uint8Array {
  const compression = compressionOf(compressType);
  if (compression === 'none') return message;
  try {
    if (compression !== 'snappy')
      return (compression === 'gzip' ? gunzipSync : inflateSync)(message, { maxOutputLength: maxSize });
    const [size, native] = [snappySize(message, maxSize), snappy()];
    return native
      ? (native.uncompressSync(message, { asBuffer: true }) as Buffer)
      : snappyUncompress(message, size);
  } catch (cause) {
    throw faultOf(cause, compression, maxSize);
  }
}

let lastTurn: Promise<unknown> = Promise.resolve();

/**
 * As that, on another thread. They take turns, since each of many small inputs could otherwise fill `maxSize` at once.
 * `onTurn` can throw, if the result is no longer wanted.
 */
export function decompressLater(
  compressType: number,
  message: Uint8Array,
  maxSize: number,
  onTurn?: () => void,
): Promise<Uint8Array> {
  const result = lastTurn.then(onTurn).then(() => decompressOffThread(compressType, message, maxSize));
  lastTurn = result.then(ignore, ignore);
  return result;
}

async function decompressOffThread(
  compressType: number,
  message: Uint8Array,
  maxSize: number,
): Promise<Uint8Array> {
  const compression = compressionOf(compressType);
  try {
    const options = { maxOutputLength: maxSize, chunkSize: LATER_CHUNK };
    if (compression !== 'snappy')
      return await promisify(compression === 'gzip' ? gunzip : inflate)(message, options);
    const [size, native] = [snappySize(message, maxSize), snappy()];
    return native
      ? ((await native.uncompress(message, { asBuffer: true })) as Buffer)
      : snappyUncompress(message, size);
  } catch (cause) {
    throw faultOf(cause, compression, maxSize);
  }
}
