// A file to be written, as the format's own bytes with gaps for elements. The elements can then come from anywhere.
import { IOBuf } from '../core/buffer/iobuf.js';
import { appendElements } from '../core/device/span.js';
import { fieldError } from '../core/errors.js';
import { built } from '../core/protobuf/parts.js';
import type { SelectedRows } from '../core/tensor/selected-rows.js';
import { byteLengthOf } from '../core/tensor/shape.js';
import type { TensorSpec } from '../core/tensor/tensor.js';
import type { NcclId, Variable } from '../core/tensor/variable.js';

/** A variable, or only the description of a dense one. */
export type Storable = (TensorSpec & { readonly kind?: 'dense' }) | SelectedRows | NcclId;
export type Storables = ReadonlyMap<string, Storable>;

/** The format's own bytes, then the elements of these tensors with no gap. */
export interface Section {
  readonly lead: Uint8Array;
  readonly names: readonly string[];
  /** Of the elements. */
  readonly byteLength: number;
}

/** The elements of these tensors, end to end, in chunks of any size. */
export type ElementsOf = (names: readonly string[]) => AsyncIterable<IOBuf> | Iterable<IOBuf>;

export function sizeOf({ dtype, shape }: TensorSpec): number {
  return byteLengthOf(dtype, shape, 'INVALID_ARGUMENT');
}

/** Refers to the elements of these variables. */
export function elementsIn(variables: ReadonlyMap<string, Variable>, names: readonly string[]): IOBuf {
  return built(new IOBuf(), (out) => {
    for (const name of names) {
      const variable = variables.get(name);
      if (variable?.kind === 'dense') appendElements(out, variable.elements);
      else if (variable?.kind === 'selected-rows') appendElements(out, variable.values.elements);
    }
  });
}

/** The file's bytes. It ends only after the elements have, so a fault that their source finds last still fails it. */
export async function* filled(
  sections: readonly Section[],
  elementsOf: ElementsOf,
): AsyncGenerator<IOBuf, void, void> {
  const expected = sections.reduce((sum, { byteLength }) => sum + byteLength, 0);
  const mismatch = (given: number): Error =>
    fieldError('MISMATCH', 'the size of the elements', given, `the tensors take ${expected} bytes`, expected);
  let [next, given, unfilled] = [0, 0, 0];
  function* leads(): Generator<IOBuf, void, void> {
    for (let section; unfilled === 0 && (section = sections[next]); next++) {
      unfilled = section.byteLength;
      yield new IOBuf().appendRef(section.lead);
    }
  }
  yield* leads();
  for await (const chunk of elementsOf(sections.flatMap(({ names }) => names))) {
    try {
      given += chunk.length;
      if (given > expected) throw mismatch(given);
      while (chunk.length > 0) {
        const part = chunk.cut(unfilled);
        unfilled -= part.length;
        yield part;
        yield* leads();
      }
    } finally {
      chunk.dispose();
    }
  }
  if (given < expected) throw mismatch(given);
}
