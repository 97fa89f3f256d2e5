// Protobuf's scalar types: how each is read, checked and written, and what holds many of them.
import { types } from 'node:util';
import { asBytes, NO_BYTES } from '../buffer/bytes.js';
import { DELIMITED, FIXED32, FIXED64, VARINT, type ProtoReader } from './reader.js';
import type { ProtoWriter } from './writer.js';

export type NumberArray =
  Int32Array | Uint32Array | BigInt64Array | BigUint64Array | Float32Array | Float64Array;

export interface NumberArrayClass {
  readonly name: string;
  readonly BYTES_PER_ELEMENT: number;
  new (length: number): NumberArray;
}

export interface Scalar<T = unknown> {
  readonly wireType: number;
  readonly zero: T;
  /** For a number: what a repeated field of it is given as. */
  readonly array?: NumberArrayClass;
  /** What `accept` takes, for an error. */
  readonly rule: string;
  /** The value as `write` needs it, or undefined if it does not fit. */
  accept(value: unknown): T | undefined;
  read(reader: ProtoReader): T;
  /** Writes the value with no tag. */
  write(writer: ProtoWriter, value: T): void;
}

type Coding<T> = Pick<Scalar<T>, 'wireType' | 'read' | 'write'>;

function int32(signed: boolean, coding: Coding<number>): Scalar<number> {
  const [min, max] = signed ? [-(2 ** 31), 2 ** 31 - 1] : [0, 2 ** 32 - 1];
  const accept = (given: unknown): number | undefined => {
    const value = typeof given === 'bigint' ? Number(given) : given;
    // Adding 0 turns -0 into 0.
    return typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max
      ? value + 0
      : undefined;
  };
  return {
    ...coding,
    zero: 0,
    array: signed ? Int32Array : Uint32Array,
    rule: `an integer from ${min} to ${max}`,
    accept,
  };
}

function int64(signed: boolean, coding: Coding<bigint>): Scalar<bigint> {
  const [min, max] = signed ? [-(2n ** 63n), 2n ** 63n - 1n] : [0n, 2n ** 64n - 1n];
  const accept = (given: unknown): bigint | undefined => {
    const value = Number.isSafeInteger(given) ? BigInt(given as number) : given;
    return typeof value === 'bigint' && value >= min && value <= max ? value : undefined;
  };
  const rule = `a bigint from ${min} to ${max}, or a number that is exact`;
  return { ...coding, zero: 0n, array: signed ? BigInt64Array : BigUint64Array, rule, accept };
}

function float(array: NumberArrayClass, coding: Coding<number>): Scalar<number> {
  return {
    ...coding,
    zero: 0,
    array,
    rule: 'a number',
    accept: (value) => (typeof value === 'number' ? value : undefined),
  };
}

function varint<T>(read: (reader: ProtoReader) => T, encode: (value: T) => number | bigint): Coding<T> {
  return { wireType: VARINT, read, write: (writer, value) => writer.varint(encode(value)) };
}

/** Goes through a one-element array, which has the wire's byte order on every machine that we run on. */
function fixed<T extends number | bigint>(cell: NumberArray & Record<0, T>): Coding<T> {
  const bytes = new Uint8Array(cell.buffer);
  return {
    wireType: bytes.length === 4 ? FIXED32 : FIXED64,
    read(reader) {
      reader.fixedInto(bytes);
      return cell[0];
    },
    write(writer, value) {
      (cell as Record<0, T>)[0] = value;
      writer.raw(bytes);
    },
  };
}

const same = <T>(value: T): T => value;
const unzigzag32 = (value: number): number => (value >>> 1) ^ -(value & 1);
const unzigzag64 = (value: bigint): bigint => (BigInt.asUintN(64, value) >> 1n) ^ -(value & 1n);
const cellOf = <T>(array: NumberArrayClass): NumberArray & Record<0, T> =>
  new array(1) as NumberArray & Record<0, T>;

const BOOL: Scalar<boolean> = {
  ...varint((reader) => reader.bool(), Number),
  zero: false,
  rule: 'true or false',
  accept: (value) => (typeof value === 'boolean' ? value : undefined),
};

const STRING: Scalar<string> = {
  wireType: DELIMITED,
  zero: '',
  rule: 'a string of whole Unicode characters',
  accept: (value) => (typeof value === 'string' && value.isWellFormed() ? value : undefined),
  read: (reader) => reader.identifier('a string', Infinity),
  write: (writer, value) => writer.textValue(value),
};

const BYTES: Scalar<Uint8Array> = {
  wireType: DELIMITED,
  zero: NO_BYTES,
  rule: 'a Uint8Array or another view of bytes',
  accept: (value) =>
    ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value) ? asBytes('bytes', value) : undefined,
  read: (reader) => new Uint8Array(reader.view()),
  write: (writer, value) => writer.varint(value.length).raw(value),
};

export const INT32 = int32(
  true,
  varint((reader) => reader.int32(), same),
);

export const SCALARS: Readonly<Record<string, Scalar>> = {
  int32: INT32,
  uint32: int32(
    false,
    varint((reader) => reader.int32() >>> 0, same),
  ),
  sint32: int32(
    true,
    varint(
      (reader) => unzigzag32(reader.int32()),
      (value) => ((value << 1) ^ (value >> 31)) >>> 0,
    ),
  ),
  fixed32: int32(false, fixed(cellOf(Uint32Array))),
  sfixed32: int32(true, fixed(cellOf(Int32Array))),
  int64: int64(
    true,
    varint((reader) => reader.int64(), same),
  ),
  uint64: int64(
    false,
    varint((reader) => BigInt.asUintN(64, reader.int64()), same),
  ),
  sint64: int64(
    true,
    varint(
      (reader) => unzigzag64(reader.int64()),
      (value) => (value << 1n) ^ (value >> 63n),
    ),
  ),
  fixed64: int64(false, fixed(cellOf(BigUint64Array))),
  sfixed64: int64(true, fixed(cellOf(BigInt64Array))),
  float: float(Float32Array, fixed(cellOf(Float32Array))),
  double: float(Float64Array, fixed(cellOf(Float64Array))),
  bool: BOOL,
  string: STRING,
  bytes: BYTES,
};

/** An enum is its value's name, or its number if it has no name here. */
export function enumScalar(values: Readonly<Record<string, number>>): Scalar<string | number> {
  const numbers = new Map(Object.entries(values));
  // Of several names for a number, the first counts.
  const names = new Map([...numbers].reverse().map(([name, number]) => [number, name]));
  const named = (number: number | undefined): string | number | undefined =>
    number === undefined ? undefined : (names.get(number) ?? number);
  return {
    ...varint<string | number>(
      (reader) => named(reader.int32()) ?? 0,
      (value) => (typeof value === 'string' ? (numbers.get(value) ?? 0) : value),
    ),
    zero: [...numbers.keys()][0] ?? 0,
    rule: `a number or one of ${[...numbers.keys()].slice(0, 20).join(', ')}`,
    accept: (value) => named(typeof value === 'string' ? numbers.get(value) : INT32.accept(value)),
  };
}
