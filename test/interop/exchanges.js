// The small exchanges that are recorded with real brpc in fixtures/accepted, and replayed without it.
import assert from 'node:assert/strict';
import { kept } from '../support/harness.js';
import { everyKind, RECORDED } from '../support/samples.js';

const ROWS = new Map([RECORDED['fluid-rows-f32']]);

/** Each is [variables, our client's options, the brpc client's flags]. */
export const EXCHANGES = {
  plain: [everyKind(), { anyDtype: true }, []],
  crc32c: [ROWS, { checksum: true }, ['--checksum']],
  snappy: [ROWS, { compression: 'snappy', checksum: true }, ['--compress_type=1', '--checksum']],
  gzip: [ROWS, { compression: 'gzip' }, ['--compress_type=2']],
  zlib: [ROWS, { compression: 'zlib' }, ['--compress_type=3']],
};

export async function pushAndFetch(client, variables) {
  for (const [name, value] of variables) await client.send(name, value);
  for (const [name, value] of variables) assert.ok(kept(await client.get(name)).equals(value), name);
}
