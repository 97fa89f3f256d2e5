// When a call is sent again.
import assert from 'node:assert/strict';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { fileOf } from '../../support/commands.js';
import { defer, detach, failure } from '../../support/harness.js';
import { gate, listening, matrixPair } from '../../support/rpc.js';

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

  check('a call that left with one whose memory is then taken away is not sent twice', async () => {
    let runs = 0;
    const [server, client] = optionsFor();
    const handlers = { Act: () => (runs++, { message: {} }) };
    const { Act, Bare, Echo } = await matrixPair({ ...server, handlers }, client);
    await Echo({});
    const [attachment, controller] = [new Uint8Array(100_000), new AbortController()];
    const lost = assert.rejects(Bare({}, { attachment, signal: controller.signal }), failure('ABORTED'));
    const neighbour = Act({});
    // By now a link that copies has both frames, and may have counted neither as written.
    await new Promise(process.nextTick);
    detach(attachment.buffer);
    controller.abort();
    await Promise.all([lost, neighbour]);
    await Echo({});
    assert.equal(runs, 1);
  });
}
