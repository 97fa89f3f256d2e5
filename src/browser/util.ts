// Stands in for node:util and node:util/types.
const isA =
  (...kinds: string[]) =>
  (value: unknown): boolean =>
    kinds.includes(Object.prototype.toString.call(value).slice('[object '.length, -1));

export const isMap = isA('Map');

export const types = {
  isAnyArrayBuffer: isA('ArrayBuffer', 'SharedArrayBuffer'),
  isBigInt64Array: isA('BigInt64Array'),
  isNativeError: isA('Error'),
  isUint8Array: isA('Uint8Array'),
};

export const inspect = { custom: Symbol.for('nodejs.util.inspect.custom') };

export const getSystemErrorMap = (): Map<number, [string, string]> => new Map();

/** Only the functions of system.ts are given to it, and they throw before they could call back. */
export const promisify = <F>(original: F): F => original;
