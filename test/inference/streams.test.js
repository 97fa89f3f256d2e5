import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { failure } from '../support/harness.js';
import { gate } from '../support/rpc.js';
import { floats, MODES, VECTOR } from './models.js';
import { all, inferencePair, test } from './support.js';

const count = (n) => ({ n: Tensor.wrap(Int32Array.of(n)) });

for (const mode of ['grpc', 'baidu_std']) {
  test(`a decoupled model's replies, and then its failure, over ${mode}`, async () => {
    const { client } = await inferencePair(MODES[mode]);
    const seen = [];
    const read = async (n) => {
      for await (const { outputs } of client.inferStream('count', count(n)))
        seen.push(outputs.get('i').data[0]);
    };
    await read(3);
    await read(0);
    await assert.rejects(read(-2), failure('REMOTE', /failed on purpose/));
    assert.deepEqual(seen, [0, 1, 2, 0, 1]);
  });

  test(`one stream has many requests, which run side by side and fail alone, over ${mode}`, async () => {
    const { server, client, errors } = await inferencePair(MODES[mode]);
    const batching = { maxBatchSize: 2, maxWaitMs: 60_000 };
    server.addModel('pair', {
      inputs: { x: VECTOR },
      outputs: { x: VECTOR },
      batching,
      run: (inputs) => inputs,
    });
    const replies = await all(
      client.inferMany([
        { model: 'pair', inputs: { x: floats(5) } },
        { model: 'absent', inputs: {} },
        { model: 'count', inputs: count(2), id: 'two' },
        { model: 'pair', inputs: { x: floats(6) } },
      ]),
    );
    const of = (id) =>
      replies
        .filter((reply) => reply.id === id)
        .map(({ outputs, final, error }) => [[...outputs.values()][0]?.data[0] ?? error?.code, final]);
    assert.deepEqual([of('0'), of('3'), of('1')], [[[5, true]], [[6, true]], [['REMOTE', true]]]);
    assert.deepEqual(of('two'), [
      [0, false],
      [1, false],
      [undefined, true],
    ]);
    assert.match(errors.at(-1).message, /in a stream.*no model "absent"/);
  });

  test(`leaving the loop stops the model, over ${mode}`, async () => {
    const { server, client } = await inferencePair(MODES[mode]);
    const stopped = gate();
    server.addModel('endless', {
      inputs: {},
      outputs: { x: VECTOR },
      *run(_, { signal }) {
        try {
          for (;;) yield { x: Tensor.zeros('float32', [4000]) };
        } finally {
          stopped.open(signal.aborted);
        }
      },
    });
    const replies = client.inferStream('endless', {});
    await replies.next();
    await replies.return();
    assert.equal(await stopped, true);
  });
}

test('REST has no streams', async () => {
  const { client } = await inferencePair(MODES.binary);
  await assert.rejects(all(client.inferStream('count', count(1))), failure('UNSUPPORTED', /h2:grpc/));
});

test.run();
