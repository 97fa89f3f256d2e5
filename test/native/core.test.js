// The C++ core on its own. TENSORWIRE_CORE_TEST names another build of it, such as the sanitized one that CI
// makes.
import assert from 'node:assert/strict';
import { join } from 'node:path';

import { root } from '../../scripts/tools.js';
import { NO_BRPC } from '../interop/brpc-peer.js';
import { test } from '../support/harness.js';
import { run } from '../support/processes.js';

const programs = [process.env.TENSORWIRE_CORE_TEST ?? join(root, 'build/Release/core_test')];
if (NO_BRPC) console.log(`skipped: the bridge and the header on butil::IOBuf (${NO_BRPC})`);
else programs.push(join(root, 'build/Release/bridge_test'), join(root, 'build/Release/header_test'));

for (const program of programs) {
  const cases = (await run(program, [])).stdout.split('\n').filter(Boolean);
  assert.ok(cases.length > 0, `${program} listed no cases`);
  for (const name of cases) {
    test(name.replaceAll('_', ' '), async () => {
      const { code, stderr } = await run(program, [name], {
        env: { ...process.env, ASAN_OPTIONS: 'allocator_may_return_null=1' },
      });
      assert.equal(code, 0, stderr.slice(-4000));
    });
  }
}

test.run();
