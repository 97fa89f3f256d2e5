// Which calls of Paddle's clients a server can see twice.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { FluidTrainer, PsClient, SendAndRecvClient, ServingClient, VariableClient } from 'tensorwire/paddle';
import { rpcError, Server } from 'tensorwire/rpc';
import { defer, test } from '../support/harness.js';
import { listening } from '../support/rpc.js';

const [ELIMIT, EEOF] = [2004, 1014];
const w = Tensor.wrap(Float32Array.of(1), [1, 1]);
const variables = (address, options) => new VariableClient(address, options);
const replicas = (address, options) => new VariableClient([address], options);
const trainer = (address, options) => new FluidTrainer([address], options);
const ps = (address, options) =>
  new PsClient([address], { ...options, tables: [{ id: 1, kind: 'dense', size: 5 }] });

const GROUP_WRITES = [
  [trainer, (client) => client.send({ 'w@GRAD': w })],
  [trainer, (client) => client.fetchBarrier()],
  [ps, (client) => client.pushDense(1, new Float32Array(5))],
];
const WRITES = [
  ...GROUP_WRITES,
  [variables, (client) => client.send('w', w)],
  [variables, (client) => client.get('FETCH_BARRIER@RECV')],
  [replicas, (client) => client.notify('BATCH_BARRIER@RECV')],
  [(address, options) => new SendAndRecvClient(address, options), (client) => client.sendAndRecv('m', { w })],
  [(address, options) => new ServingClient(address, options), (client) => client.predict({ w })],
];
const READS = [
  [variables, (client) => client.get('w')],
  [replicas, (client) => client.get('w')],
  [trainer, (client) => client.recv({ w })],
  [ps, (client) => client.pullDense(1)],
];

/** Each of `calls` is answered with `rpcCode` every time, and must be seen `expected` times. */
async function assertSeen(expected, calls, rpcCode, options) {
  for (const [make, call] of calls) {
    let seen = 0;
    const server = new Server().setCatchAll(({ attachment }) => {
      attachment.dispose();
      seen++;
      throw rpcError(rpcCode, 'no');
    });
    const client = make(await listening(server), { maxRetries: 1, ...options });
    defer(() => client.close());
    await assert.rejects(call(client), { rpcCode });
    assert.equal(seen, expected, `${client.constructor.name}: ${call}`);
  }
}

test('after a failure that a handler may have run before, only a read is repeated', async () => {
  await assertSeen(1, WRITES, EEOF);
  await assertSeen(2, READS, EEOF);
});

test('any call is repeated when an overloaded server refused it', () =>
  assertSeen(2, [...WRITES, ...READS], ELIMIT));

test('no option makes a trainer or a PsClient repeat a write', async () => {
  for (const options of [{ shouldRetry: () => true }, { repeatable: true }, { backupRequestMs: 1 }])
    await assertSeen(1, GROUP_WRITES, EEOF, options);
});

test.run();
