// Which of a model's tensors a pull takes.
import { checkText, invalid, isList } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import { show } from '../../../core/text.js';

/** Selects tensors by an exact name, by a text in which `*` stands for any characters, or by a RegExp. */
export type Selector = string | RegExp;

/** So few names that they fit any frame are looked up by the server, which spares listing the rest. */
const MAX_LOOKED_UP = 256;

export function checkSelectors(names: readonly Selector[] | undefined): void {
  if (names === undefined) return;
  if (!isList(names)) throw invalid('names', names, 'it must be an array of names and patterns');
  for (const name of names) if (!(name instanceof RegExp)) checkText('names', name);
}

/** What to ask the server for. None means all. */
export function namesToLookUp(names: readonly Selector[] = []): readonly string[] {
  const plain = names.filter((name): name is string => typeof name === 'string' && !name.includes('*'));
  return plain.length === names.length && plain.join().length <= MAX_LOOKED_UP ? [...new Set(plain)] : [];
}

/** It takes each part at its first place, and so never backtracks over a peer's name. */
function matches(name: string, selector: Selector): boolean {
  if (selector instanceof RegExp) return name.search(selector) >= 0;
  const [first = '', ...parts] = selector.split('*');
  const last = parts.pop();
  if (last === undefined || !name.startsWith(first)) return false;
  let at = first.length;
  for (const part of parts) {
    if ((at = name.indexOf(part, at)) < 0) return false;
    at += part.length;
  }
  return name.length - last.length >= at && name.endsWith(last);
}

/** In the order of the selectors, each of which must match something. `owner` is for the error. */
export function select<T>(all: ReadonlyMap<string, T>, selectors: readonly Selector[], owner: string): T[] {
  const names = selectors.flatMap((selector) => {
    if (typeof selector === 'string' && all.has(selector)) return [selector];
    const found = [...all.keys()].filter((name) => matches(name, selector));
    if (found.length > 0) return found;
    const text = `${owner} has no tensor ${typeof selector === 'string' ? show(selector) : String(selector)}`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'name', value: selector });
  });
  return Array.from(new Set(names), (name) => all.get(name) as T);
}
