import { show } from '../core/text.js';
import type { Contents } from './entry.js';
import { describeSafetensors, headerSizeIn, LENGTH_SIZE } from './safetensors.js';
import { storedAt, type Source } from './source.js';

/** The entries in file order. */
export async function readSafetensors(source: Source): Promise<Contents> {
  const cursor = source.at(0);
  const headerSize = headerSizeIn(await cursor.read("the header's length", LENGTH_SIZE));
  const { tensors, ...rest } = describeSafetensors(await cursor.read('the header', headerSize), cursor);
  const entries = tensors.map(({ name, offset, ...described }) => ({
    name,
    ...storedAt(source, offset, `tensor ${show(name)}`, described),
  }));
  return { entries, ...rest };
}
