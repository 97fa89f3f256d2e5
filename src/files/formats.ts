// Which format a file is in: by its content when reading, and by its name when writing.
import { extname, sep } from 'node:path';
import { checkChoice } from '../core/checks.js';
import { fieldError, TensorwireError } from '../core/errors.js';
import type { Contents } from './entry.js';
import { fileError } from './errors.js';
import { unsupportedFormatError } from './unsupported-formats.js';
import type { Section, Storables } from './layout.js';
import { npyLayout, readNpy } from './npy.js';
import { isNpy } from './npy-header.js';
import { isPaddleStream, paddleTensorLayout, pdiparamsLayout, readPaddle } from './paddle.js';
import { readSafetensors } from './safetensors-file.js';
import { isSafetensors, safetensorsLayout } from './safetensors.js';
import { isFolder, type Source } from './source.js';

/** The names of the formats that `writeTensors` can write. */
export const WRITABLE_FORMATS = ['safetensors', 'npy', 'paddle-tensor', 'pdiparams'] as const;
/** A file format that `writeTensors` can write. */
export type WritableFormat = (typeof WRITABLE_FORMATS)[number];
/** A file format that tensorwire can read. */
export type FileFormat = WritableFormat | 'npz';

/** Throws for a variable that the format cannot hold. Only safetensors has room for the metadata. */
export async function layoutOf(
  format: WritableFormat,
  path: string,
  variables: Storables,
  metadata: ReadonlyMap<string, string>,
): Promise<Section[]> {
  if (format === 'safetensors') return safetensorsLayout(variables, metadata);
  if (format === 'pdiparams') return pdiparamsLayout(variables, path);
  return format === 'npy' ? npyLayout(variables) : paddleTensorLayout(variables);
}

const BY_EXTENSION = new Map<string, WritableFormat>([
  ['.npy', 'npy'],
  ['.tensor', 'paddle-tensor'],
  ['.pdtensor', 'paddle-tensor'],
  ['.pdiparams', 'pdiparams'],
]);

/** Endings that promise a format we do not write. Safetensors under one of these would mislead whoever opens it. */
const NOT_WRITTEN = /^\.(npz|pt|pth|ckpt|pdparams|pdopt|pkl|onnx|gguf|h5|json|csv)$/;

export const isFolderToWrite = (path: string): boolean =>
  path.endsWith('/') || path.endsWith(sep) || isFolder(path);

export function formatToWrite(path: string, format: unknown): WritableFormat {
  if (format !== undefined) return checkChoice('format', format, WRITABLE_FORMATS);
  if (isFolderToWrite(path)) return 'safetensors';
  const extension = extname(path).toLowerCase();
  if (!NOT_WRITTEN.test(extension)) return BY_EXTENSION.get(extension) ?? 'safetensors';
  throw fieldError(
    'UNSUPPORTED',
    'the extension',
    extension,
    'tensorwire writes .safetensors, .npy, .tensor and .pdiparams, and shards into a path that ends with /',
  );
}

function isZip(start: Buffer): boolean {
  return ['504b0304', '504b0506'].includes(start.toString('hex', 0, 4));
}

export interface OpenContents extends Contents {
  readonly format: FileFormat;
  readonly close: () => Promise<void>;
}

/** Enough to tell a format by. */
export function startOf(source: Source): Promise<Buffer> {
  return source.at(0).read('the start', Math.min(source.size, 64));
}

export async function readContents(source: Source): Promise<Omit<OpenContents, 'close'>> {
  const start = await startOf(source);
  const extension = extname(source.path).toLowerCase();
  // Safetensors goes first: its length can begin with any other format's mark, but the rest of its test cannot.
  if (isSafetensors(start)) return { format: 'safetensors', ...(await readSafetensors(source)) };
  if (isNpy(start)) return { format: 'npy', ...(await readNpy(source)) };
  if (isZip(start)) return { format: 'npz', ...(await (await import('./npz.js')).readNpz(source)) };
  if (isPaddleStream(start) && extension !== '.safetensors') return readPaddle(source);
  if (source.size === 0 && extension !== '.pdiparams') throw fileError(0, 'size', 'the file is empty', 0);
  const unsupported = unsupportedFormatError(source.path, start);
  if (unsupported) throw unsupported;
  // The content matches nothing, so the reader that the name points to can best say what is wrong with it.
  const named = BY_EXTENSION.get(extension);
  if (extension === '.safetensors') return { format: 'safetensors', ...(await readSafetensors(source)) };
  if (named) return named === 'npy' ? { format: named, ...(await readNpy(source)) } : readPaddle(source);
  const value = start.toString('hex', 0, 8);
  const text = `at byte 0: it starts with ${value}, which is not safetensors, .npy, .npz or a Paddle tensor stream`;
  throw new TensorwireError('BAD_FILE', text, { field: 'format', value, offset: 0 });
}
