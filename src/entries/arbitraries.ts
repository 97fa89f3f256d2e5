export { caseArbitrary, variableArbitrary } from '../tools/fuzz/arbitraries.js';
