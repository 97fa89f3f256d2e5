export type { ExpectedTensor, FuzzCase, FuzzDialect, FuzzLayer, Mutation, Verdict } from './case.js';
export type { FuzzExample } from './dialects/proto.js';
export { fuzzCases, listMutations, type CaseOptions, type SeedOptions } from './generator.js';
