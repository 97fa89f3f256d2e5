export type { ExpectedTensor, FuzzCase, FuzzDialect, FuzzLayer, Mutation, Verdict } from './case.js';
export type { FuzzExample } from './dialects/proto.js';
export { fuzzCases, listMutations, type CaseOptions, type SeedOptions } from './generator.js';
export { writeCorpus, type Corpus } from './corpus.js';
export type { FuzzFunction } from './run/function-subject.js';
export type { Observation, Outcome } from './run/outcome.js';
export { replayFailure, runFuzz } from './run/run.js';
export type {
  FuzzFailure,
  FuzzResult,
  FuzzSummary,
  FuzzTarget,
  OutcomeCounts,
  ReplayOptions,
  RunOptions,
} from './run/run.js';
export type { FuzzServer } from './run/server-process.js';
export { fuzzVariables, type NamedVariable, type VariableOptions } from './variables.js';
