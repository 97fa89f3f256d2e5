// Runs test/interop/brpc/fluid_peer, our program on real brpc, which is built when BRPC_ROOT is set.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../../scripts/tools.js';
import { defer, scratchFolder } from '../support/harness.js';
import { run, startServer } from '../support/processes.js';
import { DTYPES } from '../support/samples.js';

const PEER = join(root, 'build/Release/fluid_peer');

export const NO_BRPC = !process.env.BRPC_ROOT && 'BRPC_ROOT does not name an installed brpc 1.17.0';

export async function brpcServer(...flags) {
  const server = await startServer(PEER, [...flags, 'serve']);
  defer(() => server.stop());
  return server.address;
}

function messageText(name, variable) {
  const escaped = [...Buffer.from(name)].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('');
  if (variable.kind === 'nccl-id') return `varname: "${escaped}" type: 2`;
  const { dtype, shape, lod } = variable.values ?? variable;
  const levels = lod.map((offsets) => `lod { lod_data: [${offsets}] }`).join(' ');
  const rows = variable.rows ? `type: 1 slr_height: ${variable.height}` : '';
  return `varname: "${escaped}" data_type: ${DTYPES[dtype][1]} dims: [${shape}] lod_level: ${lod.length} ${levels} ${rows}`;
}

/** A real brpc client pushes the variables, fetches them back and compares. C++ protobuf encodes the messages. */
export async function brpcPush(address, variables, ...flags) {
  const chunks = [];
  let end = 0;
  const range = (view = new Uint8Array(0)) => {
    chunks.push(Buffer.from(view.buffer, view.byteOffset, view.byteLength));
    return `${(end += view.byteLength) - view.byteLength} ${view.byteLength}`;
  };
  const lines = [...variables].map(
    ([name, value]) =>
      `${range((value.values ?? value).bytes)} ${range(value.rows)} ${messageText(name, value)}\n`,
  );
  const path = join(scratchFolder(), 'elements');
  writeFileSync(path, Buffer.concat(chunks));
  const { code, stdout, stderr } = await run(PEER, [...flags, 'push', address, path], {
    input: lines.join(''),
  });
  assert.deepEqual([code, stdout], [0, `${variables.size} variables came back the same\n`], stderr);
}
