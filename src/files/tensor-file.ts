import { fileURLToPath } from 'node:url';
import type { IOBuf } from '../core/buffer/iobuf.js';
import { checkObject, checkText } from '../core/checks.js';
import { checkDevice, type Device } from '../core/device/device.js';
import { movedTo } from '../core/tensor/host-copies.js';
import type { SelectedRows } from '../core/tensor/selected-rows.js';
import type { Tensor, TensorSpec } from '../core/tensor/tensor.js';
import { variableMap, type NamedVariables } from '../core/tensor/variable.js';
import { printable, show } from '../core/text.js';
import { writeAtomically } from './atomic-write.js';
import type { TensorEntry } from './entry.js';
import { within } from './errors.js';
import { formatToWrite, layoutOf, readContents, type FileFormat, type WritableFormat } from './formats.js';
import { elementsIn, filled, type ElementsOf, type Storables } from './layout.js';
import { openSource } from './source.js';

export { safetensorsHolds } from './safetensors.js';

/** An open file whose layout has been checked. Its tensors can be read one at a time, in any order. */
export interface TensorFile extends AsyncDisposable {
  readonly format: FileFormat;
  readonly entries: readonly TensorEntry[];
  /** Safetensors' `__metadata__`, in the file's order. Empty for the other formats. */
  readonly metadata: ReadonlyMap<string, string>;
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
  /** Safetensors' `__metadata__`. The other formats have no room for it, and leave it out. */
  readonly metadata?: ReadonlyMap<string, string> | Readonly<Record<string, string>>;
}

function pathText(path: string | URL): string {
  return path instanceof URL ? fileURLToPath(path) : checkText('path', path);
}

/** The entry, with errors that name its file. */
function located(path: string, entry: TensorEntry, device: Device): TensorEntry {
  return {
    ...entry,
    read: () => within(path, async () => movedTo(await entry.read(), device)),
    open() {
      const reader = entry.open();
      return { fill: (target) => within(path, () => reader.fill(target)), close: () => reader.close() };
    },
  };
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
      const {
        format,
        entries,
        metadata = new Map<string, string>(),
        warnings = [],
      } = await readContents(source);
      for (const warning of warnings) onWarning(printable(`${path}: ${warning}`));
      const named = entries.map((entry) => located(path, entry, device));
      return { format, entries: named, metadata, close, [Symbol.asyncDispose]: close };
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

function checkMetadata(given: WriteOptions['metadata'] = {}): Map<string, string> {
  checkObject('metadata', given);
  return new Map(
    Array.from(Symbol.iterator in given ? given : Object.entries(given), ([key, value]) => [
      checkText('a key of metadata', key),
      checkText(`metadata[${show(key)}]`, value),
    ]),
  );
}

async function write(
  path: string,
  variables: Storables,
  options: WriteOptions,
  elementsOf: ElementsOf,
): Promise<void> {
  checkObject('options', options);
  const metadata = checkMetadata(options.metadata);
  const sections = await within(path, () =>
    layoutOf(formatToWrite(path, options.format), path, variables, metadata),
  );
  await writeAtomically(path, filled(sections, elementsOf));
}

/**
 * As `writeTensors`, for tensors whose elements are still to come. Once it is clear that the format holds them,
 * `elementsOf` is called for each output file in turn, with the names in that file's order. It gives those tensors'
 * bytes end to end, in chunks of any size. Each chunk is consumed before the next is asked for, and whatever the
 * iterable throws is passed on unchanged.
 */
export function writeStreamed(
  path: string,
  specs: ReadonlyMap<string, TensorSpec>,
  options: WriteOptions,
  elementsOf: (names: readonly string[]) => AsyncIterable<IOBuf>,
): Promise<void> {
  return write(path, specs, options, elementsOf);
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
  const variables = variableMap('tensors', tensors);
  await write(path, variables, options, (names) => [elementsIn(variables, names)]);
}
