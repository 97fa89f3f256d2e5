// Usage: npm run interop [-- TEXT]. Runs the rows whose name holds the text, against each real peer that is here.
import { spawnSync } from 'node:child_process';
import { networkInterfaces } from 'node:os';
import { fail } from '../../../scripts/tools.js';
import { checked } from '../../support/harness.js';
import { NO_BRPC } from '../brpc-peer.js';
import { buildJavaPeer, NO_JAVA } from './java.js';
import { BRPC, BRPC_PEER, javaPeer, OURS } from './peers.js';
import { ROWS } from './rows.js';

if (NO_BRPC && NO_JAVA) fail(`there is no peer: ${NO_BRPC}; and for brpc-java, ${NO_JAVA}`);
if (NO_BRPC) console.log(`skipped: brpc (${NO_BRPC})`);
if (NO_JAVA) console.log(`skipped: brpc-java (${NO_JAVA})`);
const peers = [...(NO_BRPC ? [] : [BRPC]), ...(NO_JAVA ? [] : [javaPeer(buildJavaPeer())])];
const hasIpv6 = Object.values(networkInterfaces())
  .flat()
  .some(({ address }) => address === '::1');

function obstacleTo(row) {
  if (row.ipv6 && !hasIpv6) return 'this machine has no ::1';
  return (
    row.after117 &&
    spawnSync(BRPC_PEER, ['can-checksum-attachment']).status !== 0 &&
    'brpc has it only after 1.17.0'
  );
}

const totals = { passed: 0, failed: 0 };
for (const peer of peers) {
  for (const row of ROWS.filter(
    ({ name, java }) => name.includes(process.argv[2] ?? '') && (java || peer === BRPC),
  )) {
    const obstacle = obstacleTo(row);
    if (obstacle) console.log(`skipped: ${row.name} (${obstacle})`);
    for (const [client, server] of obstacle
      ? []
      : [[OURS, peer], ...(row.oursIsClient ? [] : [[peer, OURS]])]) {
      const error = await checked(() => row.run({ client, server })).catch((thrown) => thrown);
      console.log(`${error ? 'FAIL' : 'ok  '} ${`${client.name} > ${server.name}`.padEnd(23)} ${row.name}`);
      if (error) console.log(error);
      totals[error ? 'failed' : 'passed']++;
    }
  }
}
console.log(`${totals.passed} passed, ${totals.failed} failed`);
process.exit(totals.failed > 0 || totals.passed === 0 ? 1 : 0);
