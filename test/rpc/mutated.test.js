// Seeded conversations that are nearly right, against a live server and a live client. The harness checks for leaks.
import assert from 'node:assert/strict';
import { TensorwireError } from 'tensorwire';
import { Matrix } from '../interop/matrix/service.js';
import { test } from '../support/harness.js';
import { rawClient, rawServer } from '../support/network.js';
import { frame, streamFrame } from '../support/oracle.js';
import { seeded } from '../support/random.js';
import { matrixClient, matrixPair } from '../support/rpc.js';

const ROUNDS = Number(process.env.ROUNDS ?? 200);
const LISTED = Matrix.methods
  .get('Relay')
  .request.encode({ tensors: [{ name: 'w', dtype: 'int8', shape: [20_000] }] });

function conversation(random, ids, more) {
  const anyStream = () =>
    streamFrame(
      random.pick(ids),
      random.pick([0, 1, 2, 3, 3, 3, 3, 3, 4]),
      random.pick(['', 'x', Buffer.alloc(20_000), more()]),
      {
        has_continuation: random.below(3) === 0,
        feedback: { consumed_size: random.below(3) },
      },
    );
  const bytes = Buffer.concat(
    Array.from({ length: 1 + random.below(10) }, () => (random.below(3) ? anyStream() : more())),
  );
  if (random.below(3) === 0) bytes[random.below(Math.min(120, bytes.length))] = random.below(256);
  return random.below(4) === 0 ? bytes.subarray(0, random.below(bytes.length)) : bytes;
}

const offer = (random) => ({
  stream_id: 77,
  writable: random.below(4) > 0,
  need_feedback: true,
  extra_stream_ids: [78, 79].slice(random.pick([1, 1, 0])),
});

test(
  'a server outlives them, with only our errors',
  async () => {
    const { address, errors, Act } = await matrixPair();
    for (let seed = 1; seed <= ROUNDS; seed++) {
      const random = seeded(seed);
      const call = (method_name, meta, ...payload) =>
        frame({ request: { service_name: 'Matrix', method_name }, ...meta }, ...payload);
      const peer = await rawClient(address);
      await peer.write(call('Act', { stream_settings: { stream_id: 77, writable: true } }));
      const [{ meta }] = await peer.frames(1);
      const more = () =>
        random.pick([
          call('Act', { stream_settings: offer(random) }),
          call('Relay', {}, LISTED, Buffer.alloc(20_000)),
          call('Echo', { content_type: 1 }, '{"i64":1}'),
        ]);
      await peer.write(
        conversation(
          random,
          [0n, 0n, 1n, 2n].map((step) => meta.sourceStreamId + step),
          more,
        ),
      );
      peer.socket[random.pick(['end', 'resetAndDestroy'])]();
      await peer.rest();
    }
    await Act({});
    assert.ok(errors.length > ROUNDS / 4);
    for (const error of errors) assert.notEqual(error.code, 'INTERNAL', error.cause?.stack);
  },
  { leavesGarbage: true },
);

test(
  'a client settles every call and stream, with only our errors',
  async () => {
    const server = await rawServer();
    const outcomes = { ok: 0, failed: 0 };
    for (let seed = 1; seed <= ROUNDS; seed++) {
      const random = seeded(seed);
      const { Act, Relay, channel } = matrixClient(server.address, { maxRetries: 0 });
      const use = async (stream) =>
        Promise.all([stream.write('x'), random.below(2) ? stream.readTensor() : stream.read()]).then(() =>
          stream.close(),
        );
      const work = Promise.allSettled([
        Act({}, { streams: 2 }).then(({ streams }) => Promise.all(streams.map(use))),
        Relay({}),
      ]);
      const peer = await server.accepted(seed - 1);
      const { streamId, extraStreamIds } = (await peer.frames(2))[0].meta.streamSettings;
      const accepting = () => frame({ correlation_id: 1, stream_settings: offer(random) });
      const more = () =>
        random.pick([
          accepting(),
          frame({ correlation_id: 2 }, LISTED, Buffer.alloc(20_000)),
          frame({ correlation_id: 1, response: { error_code: 2003 } }),
        ]);
      if (random.below(2)) await peer.write(streamFrame(streamId, 3, accepting()));
      await peer.write(conversation(random, [streamId, ...extraStreamIds], more));
      peer.read().socket.end();
      // Or its health check would be taken for the next round's connection.
      for (const { reason } of await work.finally(() => channel.close())) {
        outcomes[reason ? 'failed' : 'ok']++;
        assert.ok(
          !reason || (reason instanceof TensorwireError && reason.code !== 'INTERNAL'),
          `seed ${seed}: ${reason?.cause?.stack ?? reason?.stack}`,
        );
      }
    }
    assert.ok(outcomes.ok > ROUNDS / 10 && outcomes.failed > ROUNDS / 10, JSON.stringify(outcomes));
  },
  { leavesGarbage: true },
);

test.run();
