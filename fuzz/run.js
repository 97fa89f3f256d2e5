// Usage: npm run fuzz -- [--seed N] [--count N]. A failure prints the seed that repeats it with --count 1.
import { parseArgs } from 'node:util';
import { fuzz } from './mutate.js';

const { values } = parseArgs({
  options: { seed: { type: 'string', default: '1' }, count: { type: 'string', default: '200000' } },
});
console.log(fuzz(Number(values.seed), Number(values.count)));
