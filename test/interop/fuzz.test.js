// Gives the same fuzz cases to our server and to brpc's, and holds each difference to docs/compatibility.md.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { runFuzz } from 'tensorwire/fuzz';
import { root } from '../../scripts/tools.js';
import { MATRIX_RUNS, OUR_MATRIX } from '../fuzz/matrix-runs.js';
import { scratchFolder, test, testUnless } from '../support/harness.js';
import { NO_BRPC } from './brpc-peer.js';
import { BRPC_PEER } from './matrix/peers.js';

const [, section] = readFileSync(join(root, 'docs/compatibility.md'), 'utf8').split('## Where we differ');
const documented = (name) =>
  [name, `${name.split('/')[0]}/*`].some((text) => section.includes(`\`${text}\``));

/** Where brpc 1.17.0 accepts what its formats forbid. */
const LAX = [
  'compression/deflate-cut',
  'compression/header-wrong',
  'compression/type-swapped',
  'compression/zlib-trailer-wrong',
  'checksum/too-long',
];

for (const [name, options] of Object.entries(MATRIX_RUNS)) {
  testUnless(NO_BRPC)(`for ${name}, brpc differs from us only as documented`, async () => {
    const brpc = {
      command: [BRPC_PEER, '--minloglevel=2', 'serve', '127.0.0.1:{port}'],
      cwd: scratchFolder(),
    };
    const settings = { ...options, count: 3000, shrinkMs: 0, timeoutMs: 20_000 };
    const [ours, theirs] = [await runFuzz(OUR_MATRIX, settings), await runFuzz(brpc, settings)];
    assert.deepEqual([ours.cases, ours.failed, theirs.cases], [3000, 0, 3000]);
    assert.deepEqual(
      theirs.failures.map((failure) => `${failure.case.name} ${failure.outcome}`).sort(),
      name === 'calls' ? LAX.map((lax) => `${lax} accepted`).sort() : [],
    );
    const different = ours.mutations.filter((each, at) => !isDeepStrictEqual(each, theirs.mutations[at]));
    assert.ok(different.length > 0);
    assert.deepEqual(
      different.map((each) => each.name).filter((each) => !documented(each)),
      [],
    );
  });
}

test.run();
