import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { IOBuf } from '../core/buffer/iobuf.js';
import { checkCount, checkObject, checkText, invalid } from '../core/checks.js';
import { checkDevice, type Device } from '../core/device/device.js';
import { asError, inContext, TensorwireError } from '../core/errors.js';
import { suggestion } from '../core/suggest.js';
import { movedTo } from '../core/tensor/host-copies.js';
import type { SelectedRows } from '../core/tensor/selected-rows.js';
import type { Tensor, TensorSpec } from '../core/tensor/tensor.js';
import { variableMap, type NamedVariables } from '../core/tensor/variable.js';
import { printable, show } from '../core/text.js';
import { writeAtomically } from './atomic-write.js';
import { withContext, type Contents, type TensorEntry } from './entry.js';
import { within } from './errors.js';
import { findModel } from './find-model.js';
import { formatToWrite, isFolderToWrite, layoutOf, readContents, startOf } from './formats.js';
import type { FileFormat, OpenContents, WritableFormat } from './formats.js';
import { elementsIn, filled, type ElementsOf, type Storables } from './layout.js';
import { openParameterFiles } from './paddle.js';
import { checkMetadata } from './safetensors.js';
import { isShardIndex, readShardIndex, type ShardIndex } from './shard-index.js';
import { openShards } from './shards.js';
import { isFolder, openSource } from './source.js';
import { isStandardInput } from './streams.js';
import { DEFAULT_SHARD_BYTES, writeModel } from './write-model.js';

export { safetensorsHolds } from './safetensors.js';

/** An open tensor file or model, whose layout has been checked. Its tensors can be read one at a time, in any order. */
export interface TensorFile extends AsyncDisposable {
  /** The file's format, which was detected from its content. */
  readonly format: FileFormat;
  /** The file's tensors in their order, or only those that the `names` option chose. */
  readonly entries: readonly TensorEntry[];
  /** Safetensors' `__metadata__`, in the file's order. It is empty for the other formats. */
  readonly metadata: ReadonlyMap<string, string>;
  /** Closes the file. Tensors that have been read stay valid. */
  close(): Promise<void>;
}

/** The options of `readTensors` and `openTensorFile`. */
export interface ReadOptions {
  /** The tensors to read; the default is all. A name that the file lacks, or that is not a tensor, is an error. */
  readonly names?: readonly string[];
  /** Receives warnings, such as that a member of an archive was skipped. The default is `process.emitWarning`. */
  readonly onWarning?: (message: string) => void;
  /** Where tensors are allocated. The default is `cpu`. One bound for a GPU is read whole into host memory first. */
  readonly device?: Device;
}

/** The options of `writeTensors`. */
export interface WriteOptions {
  /** The format to write. By default the path's extension decides, and one that names no format means safetensors. */
  readonly format?: WritableFormat;
  /** Strings to store as safetensors' `__metadata__`. The other formats have no room for them, and leave them out. */
  readonly metadata?: ReadonlyMap<string, string> | Readonly<Record<string, string>>;
  /** For a folder, the most bytes of elements in one shard, unless one tensor has more. The default is 5,000,000,000. */
  readonly maxShardBytes?: number;
}

export function pathText(path: string | URL): string {
  return path instanceof URL ? fileURLToPath(path) : checkText('path', path);
}

/** A tensor file, or the shards that an index lists. */
async function openFile(path: string): Promise<OpenContents> {
  const source = await openSource(path);
  let index: ShardIndex;
  try {
    if (!isShardIndex(path, await startOf(source)))
      return { ...(await readContents(source)), close: source.close };
    if (isStandardInput(path))
      throw invalid('path', path, 'an index must be given by its path, since its shards lie beside it');
    index = await readShardIndex(source);
  } catch (thrown) {
    await source.close();
    throw thrown;
  }
  await source.close();
  return openShards(dirname(path), index.shardOf.values(), index);
}

/** The contents, and the path by which errors name them. */
async function openPath(given: string): Promise<[string, OpenContents]> {
  const model = isFolder(given) ? await within(given, () => findModel(given)) : undefined;
  if (model && 'shards' in model) return [given, await within(given, () => openShards(given, model.shards))];
  if (model && 'parameters' in model)
    return [given, await within(given, () => openParameterFiles(given, model.parameters))];
  const path = model ? join(given, model.file) : given;
  return [path, await within(path, () => openFile(path))];
}

function checkNames(names: unknown): Set<string> | undefined {
  if (names === undefined) return undefined;
  if (!Array.isArray(names)) throw invalid('names', names, 'it must be an array of names');
  return new Set(names.map((name, index) => checkText(`names[${index}]`, name)));
}

function entriesNamed({ entries, skipped }: Contents, names: ReadonlySet<string>): TensorEntry[] {
  const present = new Set(entries.map(({ name }) => name));
  for (const name of names) {
    if (present.has(name)) continue;
    const text = `it has no tensor ${show(name)}; ${suggestion(name, [...present])}`;
    throw skipped?.get(name) ?? new TensorwireError('NOT_FOUND', text, { field: 'name', value: name });
  }
  return entries.filter(({ name }) => names.has(name));
}

/**
 * Opens a tensor file, a sharded model's index or a model's folder, so that its tensors can be read one at a time. The
 * format is detected from the content, and `-` is standard input. A damaged file is `BAD_FILE`. Close it when you are
 * done.
 */
export async function openTensorFile(file: string | URL, options: ReadOptions = {}): Promise<TensorFile> {
  const given = pathText(file);
  checkObject('options', options);
  const { onWarning = process.emitWarning.bind(process) } = options;
  const device = checkDevice(options.device);
  const names = checkNames(options.names);
  const [path, contents] = await openPath(given);
  const { format, metadata = new Map<string, string>(), warnings = [], skipped = [], close } = contents;
  try {
    const skips = names ? [] : Array.from(skipped, ([, { message }]) => `skipped ${message}`);
    for (const warning of [...warnings, ...skips]) onWarning(printable(`${path}: ${warning}`));
    const entries = (names ? entriesNamed(contents, names) : contents.entries).map((entry) =>
      withContext(path, { ...entry, read: async () => movedTo(await entry.read(), device) }),
    );
    return { format, entries, metadata, close, [Symbol.asyncDispose]: close };
  } catch (thrown) {
    await close();
    throw inContext(path, asError(thrown));
  }
}

/**
 * Reads the tensors of a file or a model's folder into memory, by name and in the file's order. They are yours to
 * dispose of. It reads safetensors, NumPy's `.npy` and `.npz`, and Paddle's files; a damaged file is `BAD_FILE`.
 * @example
 * const weight = (await readTensors('model.safetensors')).get('fc.weight');
 */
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

async function write(
  path: string,
  variables: Storables,
  options: WriteOptions,
  elementsOf: ElementsOf,
): Promise<void> {
  checkObject('options', options);
  const metadata = checkMetadata(options.metadata);
  const maxShardBytes = checkCount('maxShardBytes', options.maxShardBytes ?? DEFAULT_SHARD_BYTES);
  if (isFolderToWrite(path)) {
    const format = formatToWrite(path, options.format);
    if (format !== 'safetensors')
      throw inContext(path, invalid('format', format, 'a folder gets safetensors', 'safetensors'));
    return writeModel(path, { variables, metadata, maxShardBytes, elementsOf });
  }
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
 * Writes tensors to a file straight from their memory, so leave them unchanged until this settles. A folder, or a path
 * that ends with `/`, gets `model.safetensors` or shards with an index, and `-` is standard output. What the format
 * cannot hold is refused, and any failure leaves an existing file whole.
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
