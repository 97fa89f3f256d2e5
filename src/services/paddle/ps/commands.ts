// A table's values and keys as the commands for each server: sharded, padded and batched.
import { invalid } from '../../../core/checks.js';
import { fieldError, limitError } from '../../../core/errors.js';
import { typeText } from '../../../core/tensor/shape.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import type { PsCommand } from '../codec/ps-command.js';
import type { Routing } from './keys.js';
import { denseBlock, type DenseTable, type GeoTable, type SparseTable } from './tables.js';

/** More than a command's meta and fields take. */
const OVERHEAD = 256;

/** Float32 values, as a typed array or a tensor. */
export type Floats = Float32Array | TensorLike;

/** One command, and the part of the table, or of the distinct keys, that it covers. */
export interface Part {
  readonly server: number;
  readonly start: number;
  readonly end: number;
  readonly command: PsCommand;
}

/** The server trusts every length, so each is held to the layout here. */
export function checkFloats(
  field: string,
  given: Floats,
  count: number,
  what: string,
  width?: number,
): Tensor {
  const tensor = ArrayBuffer.isView(given) ? Tensor.wrap(given) : Tensor.from(given);
  const rowsFit = width === undefined || tensor.shape.length < 2 || tensor.shape.at(-1) === width;
  if (tensor.dtype === 'float32' && tensor.size === count && rowsFit) return tensor;
  throw fieldError(
    'MISMATCH',
    field,
    typeText(tensor.dtype, tensor.shape),
    `${what} is ${count} of float32`,
    count,
  );
}

const floatsOf = (...args: Parameters<typeof checkFloats>): Float32Array =>
  checkFloats(...args).data as Float32Array;

/** Where each server's floats start and end. */
function denseShares(table: DenseTable, servers: number): Omit<Part, 'command'>[] {
  const at = (server: number): number => Math.min(table.size, server * denseBlock(table, servers));
  return Array.from({ length: servers }, (_, server) => ({ server, start: at(server), end: at(server + 1) }));
}

export function densePulls(table: DenseTable, servers: number): Part[] {
  const command = { name: 'pullDense', tableId: table.id, params: [denseBlock(table, servers)] } as const;
  const shares = denseShares(table, servers).filter(({ start, end }) => start < end);
  return shares.map((share) => ({ ...share, command }));
}

export function denseWrites(
  name: 'pushDense' | 'setDense',
  table: DenseTable,
  servers: number,
  given: Floats,
): Part[] {
  const { elements } = checkFloats('values', given, table.size, `table ${table.id}`);
  const block = denseBlock(table, servers);
  const field = name === 'pushDense' ? 'data' : 'attachment';
  return denseShares(table, servers).map(({ server, start, end }) => {
    const padding = new Float32Array(block - (end - start));
    const payload = [Uint32Array.of(block), elements.subarray(4 * start, 4 * end), padding];
    return { server, start, end, command: { name, tableId: table.id, [field]: payload } };
  });
}

/** Each server's keys in batches for which neither the call nor its reply is over the limit. */
function batches(
  { starts }: Routing,
  bytesEach: number,
  maxBodySize: number,
  command: (start: number, end: number) => PsCommand,
): Part[] {
  const most = Math.floor((maxBodySize - OVERHEAD) / bytesEach);
  if (most < 1)
    throw limitError('the size of a call for one key', bytesEach + OVERHEAD, maxBodySize, 'maxBodySize');
  return starts.slice(1).flatMap((last, server) => {
    const parts: Part[] = [];
    for (let start = starts[server] ?? 0; start < last; start += most) {
      const end = Math.min(last, start + most);
      parts.push({ server, start, end, command: command(start, end) });
    }
    return parts;
  });
}

export function sparsePulls(
  table: SparseTable | GeoTable,
  routing: Routing,
  training: boolean,
  maxBodySize: number,
): Part[] {
  return batches(routing, Math.max(12, 4 * table.width), maxBodySize, (start, end) => ({
    name: 'pullSparse',
    tableId: table.id,
    params: [end - start],
    attachment: [
      Uint8Array.of(Number(training)),
      routing.words.subarray(2 * start, 2 * end),
      routing.counts.subarray(start, end),
    ],
  }));
}

/** The statistics that a sparse table's accessor keeps beside each gradient. */
export interface PushFacts {
  /** The feature slot that the keys belong to. The default is 0. */
  readonly slot?: number;
  /** For `SparseAccessor`, each key's show count; the default is 1. `CtrCommonAccessor` has it in the gradient's column 0. */
  readonly shows?: Floats;
  /** For `SparseAccessor`, each key's click count; the default is 0. `CtrCommonAccessor` has it in the gradient's column 1. */
  readonly clicks?: Floats;
}

/** A row for each distinct key. A repeated key's rows are added up, or with `replace` its last one counts. */
function pushRows(
  table: SparseTable | GeoTable,
  { slots, counts }: Routing,
  given: Floats,
  facts: PushFacts,
  replace: boolean,
): Float32Array {
  const { width } = table;
  const values = floatsOf(
    'values',
    given,
    slots.length * width,
    `a row of ${width} for each of ${slots.length} keys`,
    width,
  );
  const lead = table.kind === 'geo' ? 0 : table.accessor === 'CtrCommonAccessor' ? 1 : 3;
  const [shows, clicks] = (['shows', 'clicks'] as const).map((field) => {
    if (facts[field] && lead !== 3)
      throw invalid(field, facts[field], 'only a SparseAccessor takes them apart from the gradient');
    return facts[field] && floatsOf(field, facts[field], slots.length, 'one for each key');
  });
  const { slot = 0 } = facts;
  if (!Number.isFinite(slot)) throw invalid('slot', slot, 'it must be a number');
  const rows = new Float32Array(counts.length * (lead + width));
  for (let index = 0; index < slots.length; index++) {
    const at = (slots[index] ?? 0) * (lead + width);
    if (lead > 0) rows[at] = slot;
    if (lead === 3) {
      rows[at + 1] = (rows[at + 1] ?? 0) + (shows?.[index] ?? 1);
      rows[at + 2] = (rows[at + 2] ?? 0) + (clicks?.[index] ?? 0);
    }
    for (let column = 0; column < width; column++) {
      const value = values[index * width + column] ?? 0;
      rows[at + lead + column] = replace ? value : value + (rows[at + lead + column] ?? 0);
    }
  }
  return rows;
}

export function sparseWrites(
  name: 'pushSparse' | 'setSparse',
  table: SparseTable | GeoTable,
  routing: Routing,
  values: Floats,
  facts: PushFacts,
  maxBodySize: number,
): Part[] {
  const rows = pushRows(table, routing, values, facts, name === 'setSparse');
  const width = rows.length / (routing.counts.length || 1);
  return batches(routing, 8 + 4 * width, maxBodySize, (start, end) => ({
    name,
    tableId: table.id,
    params: [end - start],
    data: [routing.words.subarray(2 * start, 2 * end), rows.subarray(start * width, end * width)],
  }));
}

/** The server puts a path into shell commands as it is. */
export function checkServerPath(path: unknown): string {
  if (typeof path === 'string' && /^(?!-)[\p{L}\p{N}_@%+=:,./-]{1,4000}$/u.test(path)) return path;
  throw invalid(
    'path',
    path,
    'the server passes it to a shell, so it may hold only letters, digits and _ @ % + = : , . / -',
  );
}
