// What a model's tensors are, apart from their elements, and the pages in which that travels.
import { checkInteger, checkText, entriesOf, invalid } from '../../core/checks.js';
import { asError, fieldError, inContext, limitError } from '../../core/errors.js';
import { checkLodSize, offsetCount, type Lod } from '../../core/tensor/lod.js';
import { checkRowCount, checkRowRange, SelectedRows } from '../../core/tensor/selected-rows.js';
import type { Tensor, TensorSpec } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import { checkDescription, exact } from '../../schema/payload/layout.js';
import { HEAP_COST, type Meter, type Paced } from '../../schema/payload/meter.js';
import { checkName } from '../../schema/payload/paced-fields.js';
import { newLevel, pushOffset, sealLod } from '../../schema/payload/paced-lod.js';
import type { ManifestMessage, MetadataEntry, VersionMessage } from './messages.js';

/** The name of the model whose tensors are the variables of a `VariableServer`. */
export const DEFAULT_MODEL = 'default';

/** One of a model's tensors. Check that its `kind` is `dense` before using it as a `Tensor`. */
export type ModelTensor = Tensor | SelectedRows;

/** Describes one of a model's tensors, without its elements. */
export interface TensorInfo extends TensorSpec {
  /** The tensor's name within the model. */
  readonly name: string;
  /** The size of the elements, in bytes. */
  readonly byteLength: number;
  /** It is set only for a `SelectedRows`, whose values the other fields then describe. */
  readonly rowIds?:
    | {
        /** The table's row id for each row of the values. */
        readonly rows: BigInt64Array;
        /** The number of rows in the whole table. */
        readonly height: bigint;
      }
    | undefined;
}

/** A summary of one version of a model in a store. */
export interface VersionInfo {
  /** The model's name. */
  readonly model: string;
  /** The version's number. Each model's numbers start at 1. */
  readonly version: number;
  /** When the version was committed, by the server's clock. */
  readonly committedAt: Date;
  /** The number of tensors in the version. */
  readonly tensorCount: number;
  /** The size of all its tensors' elements, in bytes. */
  readonly byteLength: number;
}

const CODE = 'BAD_VARIABLE';
/** A page of this size takes a few milliseconds to encode or check. */
const MAX_PAGE_BYTES = 128 * 1024;
const MAX_METADATA_KEYS = 65536;
const LAST_DATE = 8.64e15;

export const valuesOf = (tensor: ModelTensor): Tensor => (tensor.kind === 'dense' ? tensor : tensor.values);

export const bytesOf = (infos: Iterable<TensorInfo>): number =>
  [...infos].reduce((sum, { byteLength }) => sum + byteLength, 0);

export function infoOf(name: string, tensor: ModelTensor): TensorInfo {
  const { dtype, shape, lod, byteLength } = valuesOf(tensor);
  const rowIds = tensor.kind === 'dense' ? undefined : { rows: tensor.rows, height: tensor.height };
  return { name, dtype, shape, lod, byteLength, rowIds };
}

/** The tensor that `info` describes, once `values` is full. */
export function withRowIds(values: Tensor, { rowIds }: TensorInfo): ModelTensor {
  return rowIds ? new SelectedRows(values, rowIds.rows, rowIds.height) : values;
}

/** About what a tensor's objects take, whatever its size. */
export const ENTRY_BYTES = 1024;

export const heapBytesOf = (name: string, lod: Lod): number =>
  ENTRY_BYTES + 2 * name.length + 8 * offsetCount(lod);

export function checkModelName(model: string): string {
  if (checkName('model', model) === '') throw invalid('model', model, 'a model needs a name');
  return model;
}

/** A count, a size or a version number from the wire. */
export const countFrom = (field: string, value: bigint): number => checkInteger(field, exact(value));

export function versionFrom(message: VersionMessage | undefined): VersionInfo {
  if (message === undefined) throw fieldError('BAD_MESSAGE', 'version', message, 'the reply must have one');
  const count = (field: Exclude<keyof VersionMessage, 'model'>, most = Number.MAX_SAFE_INTEGER): number => {
    if (message[field] >= 0 && message[field] <= most) return Number(message[field]);
    throw fieldError('BAD_MESSAGE', field, message[field], `it must be from 0 to ${most}`, most);
  };
  return {
    model: checkName('model', message.model),
    version: count('version'),
    committedAt: new Date(count('committedAt', LAST_DATE)),
    tensorCount: count('tensorCount'),
    byteLength: count('byteLength'),
  };
}

/** Strings by key that are stored with a model, as in safetensors. */
export type Metadata = ReadonlyMap<string, string> | Readonly<Record<string, string>>;

export function metadataEntries(metadata: Metadata): MetadataEntry[] {
  return entriesOf('metadata', metadata).map(([key, value]) => ({
    key: checkName('a key of metadata', key),
    value: checkText(`metadata[${show(key)}]`, value),
  }));
}

function checkMetadataKeys(count: number): void {
  if (count > MAX_METADATA_KEYS) throw limitError('the number of metadata keys', count, MAX_METADATA_KEYS);
}

/** A pull gets the metadata in one frame, so a version with more could never be read. */
export function checkMetadata(metadata: ReadonlyMap<string, string>, maxBodySize = Infinity): void {
  checkMetadataKeys(metadata.size);
  let bytes = 0;
  for (const [key, value] of metadata) bytes += 16 + Buffer.byteLength(key) + Buffer.byteLength(value);
  if (bytes > maxBodySize / 2)
    throw limitError("the metadata's size", bytes, Math.floor(maxBodySize / 2), 'half of maxBodySize');
}

export function metadataFrom(entries: readonly MetadataEntry[]): Map<string, string> {
  checkMetadataKeys(entries.length);
  return new Map(entries.map(({ key, value }) => [checkName('a key of metadata', key), value]));
}

/** What a page may take of a frame of `maxBodySize`. The rest is for the call's meta. */
export const pageBytes = (maxBodySize: number): number => Math.min(MAX_PAGE_BYTES, maxBodySize / 2);

/** The manifest of as many tensors from `first` on as fit in `maxBytes`, and at least one. */
export function manifestPage(
  infoAt: (index: number) => TensorInfo | undefined,
  first: number,
  maxBytes: number,
): { tensors: object[]; rowIds: object[] } {
  const page = { tensors: [] as object[], rowIds: [] as object[] };
  for (let [index, bytes] = [first, 0], info; (info = infoAt(index)); index++) {
    const { name, dtype, shape, lod, rowIds } = info;
    const integers = shape.length + lod.length + offsetCount(lod) + (rowIds?.rows.length ?? 0);
    bytes += 64 + Buffer.byteLength(name) + 10 * integers;
    if (bytes > maxBytes && index > first) break;
    if (rowIds) page.rowIds.push({ tensor: index - first, ...rowIds });
    page.tensors.push({ name, dtype, shape, lod: lod.map((offsets) => ({ offsets })) });
  }
  return page;
}

function* readInfo(tensor: ManifestMessage['tensors'][number], meter: Meter): Paced<TensorInfo> {
  const levels = tensor.lod;
  checkLodSize(levels.length, 0);
  checkLodSize(0, offsetCount(levels.map(({ offsets }) => offsets)));
  const lod: number[][] = [];
  for (const { offsets } of levels) {
    const level = newLevel();
    for (const offset of offsets) {
      pushOffset(level, Number(offset), meter);
      if (meter.due()) yield;
    }
    lod.push(level);
  }
  const described = { dtype: tensor.dtype, shape: tensor.shape };
  const { name, dtype, shape, byteLength } = checkDescription(described, tensor.name, [], CODE);
  return { name: checkName('name', name), dtype, shape, lod: yield* sealLod(lod, CODE, meter), byteLength };
}

/** Checks a page from a peer. */
export function* readManifest(manifest: ManifestMessage | undefined, meter: Meter): Paced<TensorInfo[]> {
  const infos: TensorInfo[] = [];
  for (const tensor of manifest?.tensors ?? []) {
    try {
      meter.holdObjects(HEAP_COST.tensor);
      infos.push(yield* readInfo(tensor, meter));
    } catch (thrown) {
      throw inContext(`tensor ${show(tensor.name)}`, asError(thrown));
    }
    if (meter.due(32)) yield;
  }
  for (const { tensor, rows, height } of manifest?.rowIds ?? []) {
    const info = infos[tensor];
    if (info === undefined || info.rowIds || info.lod.length > 0)
      throw fieldError(
        CODE,
        'row_ids.tensor',
        tensor,
        'it must be a tensor with no LoD and no other row ids',
      );
    checkRowCount(rows.length, info.shape, CODE);
    checkRowRange(rows, height, CODE);
    infos[tensor] = { ...info, rowIds: { rows, height } };
    if (meter.due(8 + (rows.length >> 4))) yield;
  }
  return infos;
}
