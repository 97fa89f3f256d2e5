// Sparse keys, deduplicated and grouped by server. They are handled as pairs of 32-bit words: a bigint for each of
// a hundred thousand keys would cost more than the server spends on them.
import { types } from 'node:util';
import { asBytes } from '../../../core/buffer/bytes.js';
import { discard } from '../../../core/buffer/pool.js';
import { invalid } from '../../../core/checks.js';
import type { TensorLike } from '../../../core/tensor/tensor.js';
import type { GeoTable, SparseTable } from './tables.js';

/** Unsigned 64-bit keys, as an array or a tensor. Signed ones are taken by their bits, as Paddle takes int64 ids. */
export type Keys = BigUint64Array | BigInt64Array | readonly (bigint | number)[] | TensorLike;

export function keyWords(keys: Keys): Uint32Array {
  const given: unknown =
    typeof keys === 'object' && (keys as unknown) !== null && 'dims' in keys ? keys.data : keys;
  if (types.isBigUint64Array(given) || types.isBigInt64Array(given)) {
    const { buffer, byteOffset, length } = asBytes('keys', given);
    return new Uint32Array(buffer, byteOffset, length / 4);
  }
  if (!Array.isArray(given) && !types.isInt32Array(given) && !types.isUint32Array(given))
    throw invalid('keys', keys, 'it must be an array or a tensor of integers');
  const checked = BigUint64Array.from(given as ArrayLike<unknown>, (key, index) => {
    const value = Number.isSafeInteger(key) ? BigInt(key as number) : key;
    if (typeof value === 'bigint' && value >= -(2n ** 63n) && value < 2n ** 64n) return value;
    throw invalid(
      `keys[${index}]`,
      key,
      'it must be a bigint that fits 64 bits, or a number that is exact',
      2n ** 64n - 1n,
    );
  });
  return new Uint32Array(checked.buffer);
}

export interface Routing {
  /** The distinct keys as words, server by server. */
  readonly words: Uint32Array;
  /** How often each was given. */
  readonly counts: Uint32Array;
  /** For each key that was given, its index among the distinct ones. */
  readonly slots: Uint32Array;
  /** Server `i` has the distinct keys from `starts[i]` up to `starts[i + 1]`. */
  readonly starts: readonly number[];
}

/** Frees arrays that nothing uses any more. Left to the collector, they would take a fifth of a lookup's time. */
export function release(...arrays: readonly ArrayBufferView[]): void {
  for (const { buffer } of arrays) discard(new Uint8Array(buffer));
}

/** All for one server, in the order in which they first come. They are found by open addressing. */
function distinctKeys({ buffer, byteOffset, length }: Uint32Array): Routing {
  // Signed, since the engine compares larger unsigned words as floats.
  const given = new Int32Array(buffer, byteOffset, length);
  const count = length / 2;
  const shift = Math.clz32(count) - 1;
  const size = 2 ** (32 - shift);
  const [table, words] = [new Int32Array(size), new Int32Array(length)];
  const [counts, slots] = [new Uint32Array(count), new Uint32Array(count)];
  // Random, so that no set of keys collides every time.
  const [a, b] = [(Math.random() * 2 ** 32) | 1, (Math.random() * 2 ** 32) | 1];
  let found = 0;
  for (let index = 0; index < count; index++) {
    const low = given[2 * index] ?? 0;
    const high = given[2 * index + 1] ?? 0;
    const mixed = Math.imul(low, a) + Math.imul(high ^ (high >>> 16), b);
    let at = Math.imul(mixed ^ (mixed >>> 15), 0x9e3779b1) >>> shift;
    let entry = table[at] ?? 0;
    while (entry !== 0 && (words[2 * entry - 2] !== low || words[2 * entry - 1] !== high)) {
      at = (at + 1) & (size - 1);
      entry = table[at] ?? 0;
    }
    if (entry === 0) {
      words[2 * found] = low;
      words[2 * found + 1] = high;
      entry = table[at] = ++found;
    }
    slots[index] = entry - 1;
    counts[entry - 1] = (counts[entry - 1] ?? 0) + 1;
  }
  release(table);
  return {
    words: new Uint32Array(words.buffer, 0, 2 * found),
    counts: counts.subarray(0, found),
    slots,
    starts: [0, found],
  };
}

export function route(given: Uint32Array, table: SparseTable | GeoTable, servers: number): Routing {
  const distinct = distinctKeys(given);
  if (servers === 1) return distinct;
  const { slots } = distinct;
  const shards = table.kind === 'geo' ? servers : (table.shardNum ?? 1000);
  const shardsEach = Math.ceil(shards / servers);
  const highUnit = 2 ** 32 % shards;
  // Each key's server, and later its place.
  const places = new Uint32Array(distinct.counts.length);
  const next = new Uint32Array(servers + 1);
  for (let index = 0; index < places.length; index++) {
    const high = remainder(distinct.words[2 * index + 1] ?? 0, shards);
    const shard = remainder(high * highUnit + (distinct.words[2 * index] ?? 0), shards);
    const server = (places[index] = Math.floor(shard / shardsEach));
    next[server + 1] = (next[server + 1] ?? 0) + 1;
  }
  for (let server = 1; server <= servers; server++)
    next[server] = (next[server] ?? 0) + (next[server - 1] ?? 0);
  const starts = Array.from(next);
  const [words, counts] = [new Uint32Array(2 * places.length), new Uint32Array(places.length)];
  for (let index = 0; index < places.length; index++) {
    const server = places[index] ?? 0;
    const place = (places[index] = next[server] ?? 0);
    next[server] = place + 1;
    words[2 * place] = distinct.words[2 * index] ?? 0;
    words[2 * place + 1] = distinct.words[2 * index + 1] ?? 0;
    counts[place] = distinct.counts[index] ?? 0;
  }
  for (let index = 0; index < slots.length; index++) slots[index] = places[slots[index] ?? 0] ?? 0;
  release(distinct.words, distinct.counts, places);
  return { words, counts, slots, starts };
}

/** `%` on numbers above 2^31 is a slow call. This is exact while the value is below 2^53. */
function remainder(value: number, divisor: number): number {
  const rest = value - Math.floor(value / divisor) * divisor;
  return rest < 0 ? rest + divisor : rest;
}
