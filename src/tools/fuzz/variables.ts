// Valid variables, for testing an encoder or a round trip.
import { checkBoolean, checkObject, invalid, isList } from '../../core/checks.js';
import { checkDType, type DType } from '../../core/tensor/dtype.js';
import { SelectedRows } from '../../core/tensor/selected-rows.js';
import { Tensor } from '../../core/tensor/tensor.js';
import { Choices } from './choices.js';
import { checkSeedOptions, type SeedOptions } from './generator.js';
import { PADDLE_DTYPES, randomTensor } from './tensors.js';

/** Chooses the kinds of variable that are generated. */
export interface VariableOptions {
  /** The dtypes to use. The default is those that Paddle's readers take. */
  readonly dtypes?: readonly DType[] | undefined;
  /** Whether to generate `SelectedRows` as well as dense tensors. The default is true. */
  readonly selectedRows?: boolean | undefined;
}

/** A generated variable with its name. The value is in ordinary memory, and need not be disposed of. */
export type NamedVariable = [name: string, value: Tensor | SelectedRows];

export function variableMaker(options: VariableOptions): (choices: Choices) => NamedVariable {
  checkObject('options', options);
  const { dtypes = PADDLE_DTYPES, selectedRows = true } = options;
  if (!isList(dtypes) || dtypes.length === 0) throw invalid('dtypes', dtypes, 'it must list at least one');
  for (const dtype of dtypes) checkDType('dtypes', dtype);
  const kinds = { dtypes, rows: checkBoolean('selectedRows', selectedRows) };
  return (choices) => {
    const { name, dtype, shape, lod, bytes, rows, height = 0n } = randomTensor(kinds, choices);
    const tensor = Tensor.wrap(bytes, shape, { dtype, lod });
    return [name, rows ? new SelectedRows(tensor, rows, height) : tensor];
  };
}

/** Generates valid variables for testing an encoder, among them scalars, empty tensors, LoDs and extreme floats. */
export function fuzzVariables(options: VariableOptions & SeedOptions = {}): IterableIterator<NamedVariable> {
  const make = variableMaker(options);
  const { seed, start, end } = checkSeedOptions(options);
  return (function* () {
    for (let index = start; index < end; index++) yield make(Choices.seeded(seed, index));
  })();
}
