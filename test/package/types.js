// Type-checks a small user of every entry, under each way that TypeScript resolves modules.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { entries, installed } from '../../scripts/tools.js';
import { run } from '../support/processes.js';

/** The line that must be an error proves that the types were found, and are not `any`. */
const USER = `
${[...entries().keys()].map((entry, index) => `export * as entry${index} from '${entry}';`).join('\n')}
import { Tensor } from 'tensorwire';
import { encodeVariable } from 'tensorwire/codec';
import { VariableClient } from 'tensorwire/paddle';

export const weights = Tensor.wrap(Float32Array.of(1, 2), [2]);
export const size: number = encodeVariable('w', weights).attachment.length;
// @ts-expect-error A timeout is a number.
export const client = new VariableClient('127.0.0.1:8000', { timeoutMs: 'soon' });
`;

/** A tensor that CommonJS made is a Tensor to an ES module. */
const MIXED = `
import type { Tensor } from 'tensorwire';
import { weights } from './user.cjs';

export const same: Tensor = weights;
`;

const BOTH = ['user.cts', 'user.mts', 'mixed.mts'];

/** Checking every declaration file is slow, and once is enough. */
export const SETUPS = {
  node16: ['--module', 'node16', ...BOTH],
  nodenext: ['--module', 'nodenext', '--skipLibCheck', ...BOTH],
  bundler: ['--module', 'esnext', '--moduleResolution', 'bundler', '--skipLibCheck', 'user.ts'],
  node10: [
    '--module',
    'commonjs',
    '--moduleResolution',
    'node10',
    '--ignoreDeprecations',
    '6.0',
    '--skipLibCheck',
    'user.ts',
  ],
};

/** Runs tsc in `project`, which has tensorwire and @types/node installed. */
export function typeCheck(project, setup) {
  for (const name of ['user.ts', 'user.cts', 'user.mts']) writeFileSync(join(project, name), USER);
  writeFileSync(join(project, 'mixed.mts'), MIXED);
  const flags = [
    '--noEmit',
    '--strict',
    '--target',
    'es2022',
    '--lib',
    'es2022',
    '--types',
    'node',
    ...SETUPS[setup],
  ];
  return run(installed('tsc'), flags, { cwd: project, timeout: 600_000 });
}
