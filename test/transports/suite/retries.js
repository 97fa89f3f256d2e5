// When a call is sent again.
import assert from 'node:assert/strict';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { fileOf } from '../../support/commands.js';
import { defer, failure } from '../../support/harness.js';
import { gate, listening } from '../../support/rpc.js';

const BANK = `syntax = "proto3";
  message Nothing {}
  service Bank {
    rpc Pay(Nothing) returns (Nothing);
    rpc Set(Nothing) returns (Nothing) { option idempotency_level = IDEMPOTENT; }
    rpc Get(Nothing) returns (Nothing) { option idempotency_level = NO_SIDE_EFFECTS; }
  }`;

export function retries(check, optionsFor) {
  check('when replies are lost, a handler runs again only if that was allowed', async () => {
    const service = loadProto(fileOf(BANK, 'bank.proto')).service('Bank');
    const runsOf = async (method, options) => {
      let runs = 0;
      const addresses = [];
      while (addresses.length < 4) {
        const [{ listen, ...serverOptions }] = optionsFor();
        const server = new Server(serverOptions);
        server.addService(service, { [method]: () => (runs++, server.close({ graceMs: 0 }), gate()) });
        addresses.push(await listening(server, listen));
      }
      const channel = new Channel(addresses, optionsFor()[1]);
      defer(() => channel.close());
      await assert.rejects(channel.client(service)[method]({}, options), failure('CONNECTION'));
      return runs;
    };
    const runs = await Promise.all([
      runsOf('Pay'),
      runsOf('Set', { repeatable: false }),
      runsOf('Set'),
      runsOf('Get'),
      runsOf('Pay', { repeatable: true }),
      runsOf('Pay', { backupRequestMs: 30_000 }),
      runsOf('Pay', { shouldRetry: () => true }),
    ]);
    assert.deepEqual(runs, [1, 1, 4, 4, 4, 4, 4]);
  });
}
