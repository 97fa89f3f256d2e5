// The tensors that a method or a model takes and gives, and the check of real ones against that.
import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkObject,
  checkText,
  invalid,
  isList,
} from '../core/checks.js';
import { fieldError, type TensorwireError } from '../core/errors.js';
import { suggestion } from '../core/suggest.js';
import { DTYPE_NAMES, type DType } from '../core/tensor/dtype.js';
import type { Shape } from '../core/tensor/shape.js';
import { show } from '../core/text.js';

/** A dtype, or `bytes` for a model's tensors of strings. */
export type ElementType = DType | 'bytes';

/** The dtype and the shape of a tensor. */
export interface TensorType {
  /** The type of the elements, or `bytes` for strings. */
  readonly dtype: ElementType;
  /** The size of each dimension. In a signature, -1 stands for any size. */
  readonly shape: Shape;
}

/** Declares one input or output of a method or a model. */
export interface TensorSignature extends TensorType {
  /** Whether the tensor may be left out. The default is false. */
  readonly optional?: boolean;
}

/** The declared inputs or outputs of a method or a model, by name. */
export type TensorSignatures = Readonly<Record<string, TensorSignature>>;

/** Declares the tensors that a method or a model takes and returns. */
export interface Signature {
  /** The tensors that a request must have, by name. */
  readonly inputs: TensorSignatures;
  /** The tensors that a reply must have, by name. */
  readonly outputs: TensorSignatures;
}

export type Role = keyof Signature;

export const typeText = ({ dtype, shape }: TensorType): string => `${dtype} ${show(shape)}`;

/** As in `input "x"`. */
export const tensorText = (role: Role, name: string): string => `${role.slice(0, -1)} ${show(name)}`;

/** A checked copy. `prefix` is what its errors put before `inputs` and `outputs`. */
export function checkSignature(
  prefix: string,
  given: Signature,
  dtypes: readonly ElementType[] = DTYPE_NAMES,
): Signature {
  const copyOf = (role: Role): TensorSignatures => {
    const all = given[role];
    checkObject(prefix + role, all);
    if (Symbol.iterator in all)
      throw invalid(prefix + role, all, 'it must be a plain object, with a member for each tensor');
    const entries = Object.entries(all).map(([name, tensor]) => {
      const field = `${prefix}${role}.${checkText(prefix + role, name)}`;
      checkObject(field, tensor);
      if (!isList(tensor.shape))
        throw invalid(`${field}.shape`, tensor.shape, 'it must be an array of sizes, with -1 for any');
      const copy = {
        dtype: checkChoice(`${field}.dtype`, tensor.dtype, dtypes),
        shape: Array.from(tensor.shape, (size, axis) => checkInteger(`${field}.shape[${axis}]`, size, -1)),
        optional: checkBoolean(`${field}.optional`, tensor.optional ?? false),
      };
      return [name, copy] as const;
    });
    return Object.fromEntries(entries);
  };
  return { inputs: copyOf('inputs'), outputs: copyOf('outputs') };
}

export const declarationOf = (signature: Signature, role: Role, name: string): TensorSignature | undefined =>
  Object.hasOwn(signature[role], name) ? signature[role][name] : undefined;

/** Throws if there is none. */
export function expectDeclared(signature: Signature, role: Role, name: string): TensorSignature {
  const declared = declarationOf(signature, role, name);
  if (declared) return declared;
  const names = Object.keys(signature[role]);
  throw fieldError('MISMATCH', `the name of an ${role.slice(0, -1)}`, name, suggestion(name, names), names);
}

function mismatch(
  role: Role,
  name: string,
  given: TensorType | undefined,
  declared: TensorType,
): TensorwireError {
  const wanted = typeText(declared);
  return fieldError(
    'MISMATCH',
    tensorText(role, name),
    given && typeText(given),
    `it must be ${wanted}`,
    wanted,
  );
}

const fits = ({ dtype, shape }: TensorType, declared: TensorType): boolean =>
  dtype === declared.dtype &&
  shape.length === declared.shape.length &&
  declared.shape.every((size, axis) => size === -1 || size === shape[axis]);

/** Throws unless each tensor is as declared, and all of `needed` are there but for the optional ones. */
export function checkTensors(
  signature: Signature,
  role: Role,
  tensors: ReadonlyMap<string, TensorType>,
  needed: readonly string[] = Object.keys(signature[role]),
): void {
  for (const [name, tensor] of tensors) {
    const declared = expectDeclared(signature, role, name);
    if (!fits(tensor, declared)) throw mismatch(role, name, tensor, declared);
  }
  for (const name of needed) {
    const declared = expectDeclared(signature, role, name);
    if (!declared.optional && !tensors.has(name)) throw mismatch(role, name, undefined, declared);
  }
}
