// What a format cannot hold is refused by name, never dropped.
import { fieldError, TensorwireError } from '../core/errors.js';
import type { TensorSpec } from '../core/tensor/tensor.js';
import { show } from '../core/text.js';
import type { Storable, Storables } from './layout.js';

export function cannotHold(format: string, name: string, what: string): TensorwireError {
  return new TensorwireError('UNSUPPORTED', `${format} cannot hold ${show(name)}: it ${what}`, {
    field: 'name',
    value: name,
  });
}

export function denseTensor(format: string, name: string, variable: Storable): TensorSpec {
  if (variable.kind === 'nccl-id') throw cannotHold(format, name, 'is an NCCL id');
  if (variable.kind === 'selected-rows') throw cannotHold(format, name, 'is a SelectedRows');
  return variable;
}

/** The variable, if it is a dense tensor with no LoD. */
export function plainTensor(format: string, name: string, variable: Storable): TensorSpec {
  const spec = denseTensor(format, name, variable);
  if (spec.lod.length > 0) throw cannotHold(format, name, 'has a LoD');
  return spec;
}

/** For a format that has room for one variable. */
export function onlyVariable(format: string, variables: Storables): [string, Storable] {
  const [first, second] = variables;
  if (first === undefined)
    throw fieldError('UNSUPPORTED', 'the number of tensors', 0, `${format} holds exactly one`, 1);
  if (second !== undefined)
    throw cannotHold(format, second[0], `would be a second tensor, after ${show(first[0])}`);
  return first;
}
