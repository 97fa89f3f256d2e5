import { fileURLToPath } from 'node:url';
import { checkObject, checkText } from '../core/checks.js';
import { checkDevice, type Device } from '../core/device/device.js';
import { movedTo } from '../core/tensor/host-copies.js';
import type { SelectedRows } from '../core/tensor/selected-rows.js';
import type { Tensor } from '../core/tensor/tensor.js';
import { variableMap, type NamedVariables } from '../core/tensor/variable.js';
import { printable } from '../core/text.js';
import { writeAtomically } from './atomic-write.js';
import type { TensorEntry } from './entry.js';
import { within } from './errors.js';
import { formatToWrite, readContents, WRITERS, type FileFormat, type WritableFormat } from './formats.js';
import { openSource } from './source.js';

/** An open file whose layout has been checked. Its tensors can be read one at a time, in any order. */
export interface TensorFile extends AsyncDisposable {
  readonly format: FileFormat;
  readonly entries: readonly TensorEntry[];
  close(): Promise<void>;
}

export interface ReadOptions {
  /** Hears what a reader should know, such as that the tensors' names were not found. Default: `process.emitWarning`. */
  readonly onWarning?: (message: string) => void;
  /** Where tensors are placed: `cpu`. One bound for a GPU is read whole into host memory first. */
  readonly device?: Device;
}

export interface WriteOptions {
  /** By default the path's extension decides, and one that names no format means safetensors. */
  readonly format?: WritableFormat;
}

function pathText(path: string | URL): string {
  return path instanceof URL ? fileURLToPath(path) : checkText('path', path);
}

/** Opens a tensor file in any format that we read, told by its content. `-` is standard input. */
export async function openTensorFile(file: string | URL, options: ReadOptions = {}): Promise<TensorFile> {
  const path = pathText(file);
  checkObject('options', options);
  const { onWarning = process.emitWarning.bind(process) } = options;
  const device = checkDevice(options.device);
  return within(path, async () => {
    const source = await openSource(path);
    const { close } = source;
    try {
      const { format, entries, warnings = [] } = await readContents(source);
      for (const warning of warnings) onWarning(printable(`${path}: ${warning}`));
      const located = entries.map((entry) => ({
        ...entry,
        read: () => within(path, async () => movedTo(await entry.read(), device)),
      }));
      return { format, entries: located, close, [Symbol.asyncDispose]: close };
    } catch (thrown) {
      await close();
      throw thrown;
    }
  });
}

/** Every tensor in a file, by name, in the file's order. */
export async function readTensors(
  path: string | URL,
  options?: ReadOptions,
): Promise<Map<string, Tensor | SelectedRows>> {
  const file = await openTensorFile(path, options);
  const tensors = new Map<string, Tensor | SelectedRows>();
  try {
    for (const entry of file.entries) tensors.set(entry.name, await entry.read());
    return tensors;
  } catch (thrown) {
    for (const tensor of tensors.values()) tensor.dispose();
    throw thrown;
  } finally {
    await file.close();
  }
}

/**
 * Writes a file straight from the tensors' memory; leave them unchanged until this settles. What the format cannot
 * hold is refused by name, and any failure leaves an existing file whole. `-` is standard output.
 */
export async function writeTensors(
  file: string | URL,
  tensors: NamedVariables,
  options: WriteOptions = {},
): Promise<void> {
  const path = pathText(file);
  checkObject('options', options);
  const variables = variableMap('tensors', tensors);
  const bytes = await within(path, async () => WRITERS[formatToWrite(path, options.format)](variables, path));
  try {
    await writeAtomically(path, [bytes]);
  } finally {
    bytes.dispose();
  }
}
