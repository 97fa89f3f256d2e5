import { inspect } from 'node:util';
import { asBuffer, asBytes, type Bytes } from '../buffer/bytes.js';
import { checkObject, checkText, invalid } from '../checks.js';
import { specText } from './print.js';
import { SelectedRows } from './selected-rows.js';
import { Tensor, type TensorLike } from './tensor.js';

/** The opaque id with which NCCL's ranks find each other. NCCL's own is 128 bytes; any length is carried. */
export class NcclId {
  readonly kind = 'nccl-id';
  readonly bytes: Uint8Array;

  /** Shares `bytes`. */
  constructor(bytes: Bytes) {
    this.bytes = asBytes('bytes', bytes);
  }

  equals(other: unknown): boolean {
    return other instanceof NcclId && asBuffer(this.bytes).equals(other.bytes);
  }

  /** Does nothing, so that any variable can be disposed of. */
  dispose(): void {
    // An id is never pool memory.
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  toString(): string {
    const start = asBuffer(this.bytes).toString('hex', 0, 16);
    return `NcclId(${this.bytes.length} bytes) <${start}${this.bytes.length > 16 ? '...' : ''}>`;
  }

  [inspect.custom](): string {
    return this.toString();
  }
}

/** Anything that Paddle sends under a name. Tell them apart by `kind` or with `instanceof`. */
export type Variable = Tensor | SelectedRows | NcclId;

/** A variable, or a `{ type, data, dims }` that stands for a dense one. */
export type VariableLike = Variable | TensorLike;

export function toVariable(value: VariableLike): Variable {
  return value instanceof SelectedRows || value instanceof NcclId ? value : Tensor.from(value);
}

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
