import { inspect } from 'node:util';
import { asBuffer, asBytes, type Bytes } from '../buffer/bytes.js';
import { checkObject, checkText, invalid } from '../checks.js';
import { specText } from './print.js';
import { SelectedRows } from './selected-rows.js';
import { Tensor, type TensorLike } from './tensor.js';

/** The opaque id with which NCCL's ranks find each other. NCCL's own is 128 bytes; any length is carried. */
export class NcclId {
  /** Tells an NCCL id from the other kinds of `Variable`. */
  readonly kind = 'nccl-id';
  /** The id itself, which tensorwire carries without reading it. */
  readonly bytes: Uint8Array;

  /** Makes an id that shares `bytes`, with no copy. */
  constructor(bytes: Bytes) {
    this.bytes = asBytes('bytes', bytes);
  }

  /** Returns whether `other` is an NCCL id with the same bytes. */
  equals(other: unknown): boolean {
    return other instanceof NcclId && asBuffer(this.bytes).equals(other.bytes);
  }

  /** Does nothing. It exists so that any `Variable` can be disposed of. */
  dispose(): void {
    // An id is never pool memory.
  }

  /** Calls `dispose` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Formats the id's length and its first 16 bytes for reading. */
  toString(): string {
    const start = asBuffer(this.bytes).toString('hex', 0, 16);
    return `NcclId(${this.bytes.length} bytes) <${start}${this.bytes.length > 16 ? '...' : ''}>`;
  }

  /** @internal */
  [inspect.custom](): string {
    return this.toString();
  }
}

/** Anything that Paddle sends under a name. Tell the three apart by `kind` or with `instanceof`. */
export type Variable = Tensor | SelectedRows | NcclId;

/** A `Variable`, or a `{ type, data, dims }` that stands for a dense tensor. */
export type VariableLike = Variable | TensorLike;

export function toVariable(value: VariableLike): Variable {
  return value instanceof SelectedRows || value instanceof NcclId ? value : Tensor.from(value);
}

/** Variables by name, as an object, a Map or any iterable of pairs. A name that comes twice is refused. */
export type NamedVariables =
  Iterable<readonly [string, VariableLike]> | Readonly<Record<string, VariableLike>>;

export function variableMap(field: string, given: NamedVariables): Map<string, Variable> {
  checkObject(field, given);
  const variables = new Map<string, Variable>();
  for (const [name, value] of Symbol.iterator in given ? given : Object.entries(given)) {
    if (variables.has(checkText('name', name))) throw invalid('name', name, 'it comes twice');
    variables.set(name, toVariable(value));
  }
  return variables;
}

/** The bytes of elements and row ids that a variable holds. */
export function variableBytes(variable: Variable): number {
  if (variable.kind === 'nccl-id') return variable.bytes.length;
  return variable.kind === 'dense'
    ? variable.byteLength
    : variable.values.byteLength + variable.rows.byteLength;
}

/** What a variable is, on one line and without its values. */
export function headingOf(variable: Variable): string {
  if (variable.kind === 'nccl-id') return `NCCL id of ${variable.bytes.length} bytes`;
  if (variable.kind === 'dense') return specText(variable);
  return `${specText(variable.values)} selected rows of ${variable.height}`;
}
