// tensorwire/arbitraries: the generators for fast-check. It is an entry of its own, since only it needs that package.
import { array, integer, noBias, tuple, type Arbitrary } from 'fast-check';
import type { FuzzCase } from './case.js';
import { Choices } from './choices.js';
import { Generator, type CaseOptions } from './generator.js';
import { variableMaker, type NamedVariable, type VariableOptions } from './variables.js';

/** More than nearly every case takes. fast-check shrinks them toward 0, which is always the plainest choice. */
const CHOICES = 256;

const choiceLists = (): Arbitrary<number[]> =>
  array(noBias(integer({ min: 0, max: 2 ** 31 - 1 })), { minLength: CHOICES, maxLength: CHOICES });

/** Makes a fast-check arbitrary of the cases that `fuzzCases` gives. With `only: ['valid']`, they are all valid. */
export function caseArbitrary(options: CaseOptions = {}): Arbitrary<FuzzCase> {
  const generator = new Generator(options);
  return tuple(noBias(integer({ min: 0, max: generator.turns.length - 1 })), choiceLists()).map(
    ([turn, list]) => generator.make(generator.mutatorAt(turn), Choices.from(list)),
  );
}

/** Makes a fast-check arbitrary of the valid named variables that `fuzzVariables` gives. */
export function variableArbitrary(options: VariableOptions = {}): Arbitrary<NamedVariable> {
  const make = variableMaker(options);
  return choiceLists().map((list) => make(Choices.from(list)));
}
