import { fail } from '../../scripts/tools.js';

/** A flag of `parseArgs` that must be a positive integer, if it is given. */
export function countOption(values, name, fallback) {
  const text = values[name];
  if (text === undefined) return fallback;
  if (!/^[1-9]\d{0,8}$/.test(text)) fail(`--${name} is "${text}"; it must be an integer from 1 to 999999999`);
  return Number(text);
}
