// Sparse keys, deduplicated and grouped by server. They are handled as pairs of 32-bit words: a bigint for each of
// a hundred thousand keys would cost more than the server spends on them.
import { types } from 'node:util';
import { asBytes } from '../../../core/buffer/bytes.js';
import { invalid } from '../../../core/checks.js';
import type { TensorLike } from '../../../core/tensor/tensor.js';
import type { GeoTable, SparseTable } from './tables.js';

/** Unsigned 64-bit. Signed ones are taken by their bits, as Paddle takes int64 ids. */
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

/** For each key, the index of its first occurrence, found by open addressing. */
function firstOccurrences(words: Uint32Array): Uint32Array {
  const count = words.length / 2;
  const shift = Math.clz32(count) - 1;
  const table = new Uint32Array(2 ** (32 - shift));
  const firsts = new Uint32Array(count);
  // Random, so that no set of keys collides every time.
  const [a, b] = [(Math.random() * 2 ** 32) | 1, (Math.random() * 2 ** 32) | 1];
  for (let index = 0; index < count; index++) {
    const low = words[2 * index] ?? 0;
    const high = words[2 * index + 1] ?? 0;
    const mixed = Math.imul(low, a) + Math.imul(high ^ (high >>> 16), b);
    let at = Math.imul(mixed ^ (mixed >>> 15), 0x9e3779b1) >>> shift;
    let entry = table[at] ?? 0;
    while (entry !== 0 && (words[2 * entry - 2] !== low || words[2 * entry - 1] !== high)) {
      at = (at + 1) & (table.length - 1);
      entry = table[at] ?? 0;
    }
    if (entry === 0) entry = table[at] = index + 1;
    firsts[index] = entry - 1;
  }
  return firsts;
}

export function route(given: Uint32Array, table: SparseTable | GeoTable, servers: number): Routing {
  const firsts = firstOccurrences(given);
  const shards = table.kind === 'geo' ? servers : (table.shardNum ?? 1000);
  const shardsEach = Math.ceil(shards / servers);
  const highUnit = 2 ** 32 % shards;
  const shardOf = (index: number): number =>
    remainder(remainder(given[2 * index + 1] ?? 0, shards) * highUnit + (given[2 * index] ?? 0), shards);
  // Each first occurrence's server, and later its place.
  const slots = new Uint32Array(firsts.length);
  const next = new Uint32Array(servers + 1);
  for (let index = 0; index < firsts.length; index++) {
    if (firsts[index] !== index) continue;
    const server = servers === 1 ? 0 : Math.floor(shardOf(index) / shardsEach);
    slots[index] = server;
    next[server + 1] = (next[server + 1] ?? 0) + 1;
  }
  for (let server = 1; server <= servers; server++)
    next[server] = (next[server] ?? 0) + (next[server - 1] ?? 0);
  const starts = Array.from(next);
  const counts = new Uint32Array(starts[servers] ?? 0);
  const words = new Uint32Array(2 * counts.length);
  for (let index = 0; index < firsts.length; index++) {
    const first = firsts[index] ?? 0;
    let slot = slots[first] ?? 0;
    if (first === index) {
      const server = slot;
      slot = next[server] ?? 0;
      next[server] = slot + 1;
      words[2 * slot] = given[2 * index] ?? 0;
      words[2 * slot + 1] = given[2 * index + 1] ?? 0;
    }
    slots[index] = slot;
    counts[slot] = (counts[slot] ?? 0) + 1;
  }
  return { words, counts, slots, starts };
}

/** `%` on numbers above 2^31 is a slow call. This is exact while the value is below 2^53. */
function remainder(value: number, divisor: number): number {
  const rest = value - Math.floor(value / divisor) * divisor;
  return rest < 0 ? rest + divisor : rest;
}
