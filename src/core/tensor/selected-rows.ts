import { inspect, types } from 'node:util';
import type { Abortable } from '../abort.js';
import { asBuffer, asBytes } from '../buffer/bytes.js';
import { invalid } from '../checks.js';
import type { Device } from '../device/device.js';
import { fieldError, type ErrorCode } from '../errors.js';
import type { DType } from './dtype.js';
import { listText } from './print.js';
import type { Shape } from './shape.js';
import { Tensor } from './tensor.js';

const MAX_INT64 = 2n ** 63n - 1n;

/** Throws `code` unless values of this shape have one row for each of `count` ids. */
export function checkRowCount(count: number, shape: Shape, code: ErrorCode): void {
  const [rows] = shape;
  if (rows === undefined)
    throw fieldError(code, 'shape', shape, 'the values of selected rows cannot be a scalar');
  if (count !== rows) throw fieldError(code, 'rows.length', count, `the values have ${rows} rows`, rows);
}

/** Compares halves, which is many times faster than making a bigint of each id. A negative id has a large high half. */
function firstOutside(rows: BigInt64Array, height: bigint): number {
  if (rows.length === 0) return -1;
  const halves = new Uint32Array(rows.buffer, rows.byteOffset, 2 * rows.length);
  const [maxHigh, maxLow] = [Number(height >> 32n), Number(height & 0xffffffffn)];
  for (let at = 0; at < halves.length; at += 2) {
    const high = halves[at + 1] ?? 0;
    if (high > maxHigh || (high === maxHigh && (halves[at] ?? 0) >= maxLow)) return at / 2;
  }
  return -1;
}

/** Throws `code` unless every id is a row of a table of this height. */
export function checkRowRange(rows: BigInt64Array, height: bigint, code: ErrorCode): void {
  if (height < 0n) throw fieldError(code, 'height', height, 'it must be 0 or more', 0);
  const index = firstOutside(rows, height);
  if (index < 0) return;
  const rule = `it must be 0 or more and below the height, ${height}`;
  throw fieldError(code, `rows[${index}]`, rows[index], rule, height);
}

function toInt64(field: string, value: unknown): bigint {
  const integer = Number.isSafeInteger(value) ? BigInt(value as number) : value;
  if (typeof integer === 'bigint' && integer >= 0n && integer <= MAX_INT64) return integer;
  throw invalid(field, value, `it must be an exact integer from 0 to ${MAX_INT64}`, MAX_INT64);
}

function toRowIds(rows: unknown): BigInt64Array {
  if (types.isBigInt64Array(rows)) return rows;
  if (!Array.isArray(rows)) throw invalid('rows', rows, 'it must be a BigInt64Array or an array of integers');
  return BigInt64Array.from(rows, (row: unknown, index) => toInt64(`rows[${index}]`, row));
}

/** Some rows of a tall table, such as the gradient of an embedding. Row ids may repeat and come in any order. */
export class SelectedRows<D extends DType = DType> {
  /** Tells selected rows from the other kinds of `Variable`. */
  readonly kind = 'selected-rows';
  /** The rows that are present. Row `i` of this tensor is row `rows[i]` of the table. */
  readonly values: Tensor<D>;
  /** The table's row id for each row of `values`. Each is below `height`. */
  readonly rows: BigInt64Array;
  /** The number of rows in the whole table. */
  readonly height: bigint;

  /** Shares `values`, and `rows` if it is a BigInt64Array. It throws unless each row has an id below `height`. */
  constructor(
    values: Tensor<D>,
    rows: BigInt64Array | readonly (number | bigint)[],
    height: number | bigint,
  ) {
    this.values = Tensor.from(values) as Tensor<D>;
    this.rows = toRowIds(rows);
    this.height = toInt64('height', height);
    this.check();
  }

  /** @internal The ids are the caller's array, so whatever writes them out checks them again. */
  check(): void {
    const { lod, shape } = this.values;
    if (lod.length > 0) throw invalid('values.lod', lod, 'selected rows cannot have a LoD');
    checkRowCount(asBytes('rows', this.rows).length / 8, shape, 'INVALID_ARGUMENT');
    checkRowRange(this.rows, this.height, 'INVALID_ARGUMENT');
  }

  /** Returns whether `other` has the same height, the same ids in the same order, and the same values. */
  equals(other: unknown): boolean {
    if (!(other instanceof SelectedRows) || other.height !== this.height) return false;
    return (
      asBuffer(asBytes('rows', this.rows)).equals(asBytes('rows', other.rows)) &&
      this.values.equals(other.values)
    );
  }

  /** Makes a copy whose values are on `device`. The row ids stay on the host. */
  async to(device: Device, options?: Abortable): Promise<SelectedRows<D>> {
    this.check();
    const rows = this.rows.slice();
    return new SelectedRows(await this.values.to(device, options), rows, this.height);
  }

  /** Disposes of `values`, so that its memory can be reused at once. */
  dispose(): void {
    this.values.dispose();
  }

  /** Calls `dispose` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Formats the row ids, the height and the values for reading, shortening long lists. */
  toString(): string {
    const rows = listText(this.rows.length, (index) => String(this.rows[index]));
    return `SelectedRows ${rows} of ${this.height}: ${this.values.toString()}`;
  }

  /** @internal */
  [inspect.custom](): string {
    return this.toString();
  }
}
