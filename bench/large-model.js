// Usage: node bench/large-model.js  Takes a 6 GiB sharded model with a 3 GiB tensor through `send`, `get` and the demo,
// with no flag, and checks every byte. It needs 12 GiB in the temporary folder, and a machine with over 12 GiB of memory.
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { assertModelIn, generateModel, measured } from '../test/support/large-model.js';
import { startCliServer } from '../test/support/processes.js';

const scratch = mkdtempSync(join(tmpdir(), 'tensorwire-bench-'));
const [model, fetched] = ['model', 'fetched'].map((name) => join(scratch, name));
const show = ({ stdout, peakMiB }) => console.log(`${stdout}  at most ${peakMiB} MiB resident`);
const server = await startCliServer();
try {
  for (const folder of [model, fetched]) mkdirSync(folder);
  const digests = generateModel(model, [[3072], Array(24).fill(64), [512, 512, 511, 1]]);
  show(await measured('send', server.address, model));
  show(await measured('get', server.address, '-o', fetched));
  await server.stop();
  await assertModelIn(fetched, digests);
  console.log('every tensor has its SHA-256');
  show(await measured('demo', model));
} finally {
  await server.stop();
  rmSync(scratch, { recursive: true });
}
