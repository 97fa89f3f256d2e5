import { fileURLToPath } from 'node:url';
import { checkObject, checkText, invalid } from '../base/checks.js';
import { asError, inContext } from '../base/errors.js';
import type { SelectedRows } from '../tensor/selected-rows.js';
import type { Tensor } from '../tensor/tensor.js';
import { toVariable, type Variable, type VariableLike } from '../tensor/variable.js';
import { writeAtomically } from './atomic-write.js';
import type { TensorEntry } from './entry.js';
import { readSafetensors, writeSafetensors } from './safetensors.js';
import { Source } from './source.js';

/** An open file whose layout has been checked. Its tensors can be read one at a time, in any order. */
export interface TensorFile extends AsyncDisposable {
  readonly entries: readonly TensorEntry[];
  close(): Promise<void>;
}

export type NamedVariables =
  Iterable<readonly [string, VariableLike]> | Readonly<Record<string, VariableLike>>;

function pathText(path: string | URL): string {
  return path instanceof URL ? fileURLToPath(path) : checkText('path', path);
}

/** Puts the path before the message of whatever `action` throws. */
export async function atPath<T>(path: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (thrown) {
    throw inContext(path, asError(thrown));
  }
}

/** Opens a safetensors file and reads its header. */
export async function openTensorFile(file: string | URL): Promise<TensorFile> {
  const path = pathText(file);
  return atPath(path, async () => {
    const source = await Source.open(path);
    const close = (): Promise<void> => source.close();
    try {
      const entries = (await readSafetensors(source)).map((entry) => ({
        ...entry,
        read: () => atPath(path, () => entry.read()),
      }));
      return { entries, close, [Symbol.asyncDispose]: close };
    } catch (thrown) {
      await close();
      throw thrown;
    }
  });
}

/** Every tensor in a file, by name, in the file's order. */
export async function readTensors(path: string | URL): Promise<Map<string, Tensor | SelectedRows>> {
  const file = await openTensorFile(path);
  const tensors = new Map<string, Tensor | SelectedRows>();
  try {
    for (const entry of file.entries) tensors.set(entry.name, await entry.read());
    return tensors;
  } catch (thrown) {
    for (const tensor of tensors.values()) tensor.dispose();
    throw thrown;
  } finally {
    await file.close();
  }
}

/**
 * Writes a safetensors file straight from the tensors' memory; leave them unchanged until this settles. What the
 * format cannot hold is refused by name, and any failure leaves an existing file whole.
 */
export async function writeTensors(file: string | URL, tensors: NamedVariables): Promise<void> {
  const path = pathText(file);
  checkObject('tensors', tensors);
  const pairs = Symbol.iterator in tensors ? [...tensors] : Object.entries(tensors);
  const variables = new Map<string, Variable>();
  for (const [name, value] of pairs) {
    if (variables.has(checkText('name', name))) throw invalid('name', name, 'it comes twice');
    variables.set(name, toVariable(value));
  }
  await atPath(path, async () => {
    const bytes = writeSafetensors(variables);
    try {
      await writeAtomically(path, [bytes]);
    } finally {
      bytes.dispose();
    }
  });
}
