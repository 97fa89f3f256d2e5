// Checks of callers' arguments. Types do not bind callers in plain JavaScript, so these take `unknown`.
import { isMap } from 'node:util/types';
import { fieldError, type TensorwireError } from './errors.js';
import { anyOf } from './text.js';

export function invalid(field: string, value: unknown, rule: string, limit?: unknown): TensorwireError {
  return fieldError('INVALID_ARGUMENT', field, value, rule, limit);
}

export function checkInteger(field: string, value: unknown, min = 0, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value;
  const limit = typeof value === 'number' && value < min ? min : max;
  throw invalid(field, value, `it must be an integer from ${min} to ${max}`, limit);
}

/** A non-negative integer, or Infinity for "all of it". */
export function checkCount(field: string, value: unknown): number {
  return value === Infinity ? Number.MAX_SAFE_INTEGER : checkInteger(field, value);
}

/** Milliseconds above zero, or Infinity for no limit. */
export function checkDuration(field: string, value: unknown): number {
  if (typeof value === 'number' && value > 0) return value;
  throw invalid(field, value, 'it must be a number of milliseconds above 0, or Infinity', 0);
}

export function checkChoice<T extends string>(field: string, value: unknown, choices: readonly T[]): T {
  if ((choices as readonly unknown[]).includes(value)) return value as T;
  throw invalid(field, value, `it must be ${anyOf(choices)}`, choices);
}

/** Text that UTF-8 can carry unchanged. */
export function checkText(field: string, value: unknown): string {
  if (typeof value === 'string' && value.isWellFormed()) return value;
  throw invalid(field, value, 'it must be a string of whole Unicode characters');
}

export function checkBoolean(field: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw invalid(field, value, 'it must be true or false');
}

export function checkFunction(field: string, value: unknown): void {
  if (typeof value !== 'function') throw invalid(field, value, 'it must be a function');
}

export function checkObject(field: string, value: unknown): void {
  if (typeof value !== 'object' || value === null) throw invalid(field, value, 'it must be an object');
}

/** `Array.isArray` would narrow a typed list to `any[]`. */
export const isList = (value: unknown): boolean => Array.isArray(value);

/** The entries of a Map of any realm, or of a plain object. Another collection would pass for an empty object, so it is refused. */
export function entriesOf(field: string, given: unknown): [unknown, unknown][] {
  checkObject(field, given);
  if (isMap(given)) return [...given];
  if (Symbol.iterator in (given as object)) throw invalid(field, given, 'it must be a Map or a plain object');
  return Object.entries(given as object);
}
