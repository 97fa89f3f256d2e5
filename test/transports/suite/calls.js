// Calls of every size, and how they end.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { detach, failure, kept } from '../../support/harness.js';
import { gate, matrixPair } from '../../support/rpc.js';
import { floats, pattern } from '../../support/samples.js';
import { assertHolds, storePair } from '../../support/store.js';

export function calls(check, optionsFor, protocol) {
  const pair = (more) => {
    const [server, client] = optionsFor();
    return matrixPair({ ...server, ...more }, { ...client, maxRetries: 0 });
  };

  check('many calls of mixed sizes at once', async () => {
    const { Relay } = await pair();
    await Promise.all(
      Array.from({ length: 300 }, async (_, index) => {
        const tensor = floats(index % 100 === 0 ? 12 << 20 : 4 * index * index, index);
        assert.ok(kept((await Relay({}, { tensors: [tensor] })).tensors.get('0')).equals(tensor));
      }),
    );
  });

  check('a model goes to a store and back in ranges', async () => {
    const [server, client] = optionsFor();
    const store = await storePair({ ...server, maxBodySize: 1 << 20 }, client);
    const model = { small: floats(4, 1), large: floats(5 << 20, 2) };
    await store.client.push('m', model);
    await assertHolds(store.client, 'm', model);
  });

  check('a burst of small frames that overfills the link arrives whole', async () => {
    const { Echo } = await pair();
    await Echo({});
    // Over HTTP/1.1 each has a connection of its own.
    const texts = Array.from({ length: protocol === 'http:proto' ? 200 : 8000 }, (_, index) =>
      `${index}`.padEnd(1001, 'abcdefg'),
    );
    const replies = await Promise.all(texts.map((plainText) => Echo({ plainText })));
    assert.deepEqual(
      replies.map(({ message }) => message.plainText),
      texts,
    );
  });

  check('large tensors of odd sizes arrive whole, at any alignment', async () => {
    const { Relay } = await pair();
    const bytes = pattern(6 << 20);
    const tensors = [1, 63, 70_001].map((start) => Tensor.wrap(bytes.subarray(start, -2 * start)));
    const reply = await Relay({}, { tensors });
    tensors.forEach((tensor, index) => assert.ok(kept(reply.tensors.get(`${index}`)).equals(tensor)));
  });

  check('a graceful stop delivers a large last reply, and a cut one fails its call', async () => {
    for (const graceMs of [5000, 0]) {
      const [entered, held] = [gate(), gate()];
      const { Act, server } = await pair({ handlers: { Act: () => (entered.open(), held) } });
      const call = Act({}).catch((error) => error);
      await entered;
      const closed = server.close({ graceMs });
      if (graceMs === 0) await closed;
      held.open({ message: {}, attachment: pattern(24 << 20) });
      if (graceMs === 0) failure('CONNECTION')(await call);
      else assert.ok(kept((await call).attachment).equals(pattern(24 << 20)));
      await closed;
    }
  });

  check('memory taken away in mid-send fails that call, and neither an earlier nor a later one', async () => {
    let runs = 0;
    const held = gate();
    const [server, client] = optionsFor();
    const { Act, Echo, channel } = await matrixPair(
      { ...server, handlers: { Act: () => (runs++, held) } },
      client,
    );
    await Echo({});
    const attachment = new Uint8Array(60 << 20);
    const earlier = Act({});
    const call = assert.rejects(Act({}, { attachment }), failure('BUFFER_DETACHED'));
    const later = Act({});
    while (channel.traffic.sentBytes < 100_000) await new Promise(setImmediate);
    detach(attachment.buffer);
    await call;
    held.open({ message: {} });
    await Promise.all([earlier, later]);
    assert.equal(runs, 2);
  });

  check('memory that is reused after a call has failed in mid-send never reaches the server', async () => {
    for (const [size, expected] of [
      // baidu_std cannot withdraw half of a frame, and so sends a copy of the rest.
      [60 << 20, protocol === 'baidu_std' ? [false] : []],
      [100 << 20, []],
    ]) {
      const changed = [];
      const Act = ({ attachment }) => (
        changed.push(attachment.cutBytes(Infinity).includes(2)),
        { message: {} }
      );
      const [server, client] = optionsFor().map((options) => ({ ...options, maxBodySize: 2 * size }));
      const pair = await matrixPair({ ...server, handlers: { Act } }, client);
      await pair.Echo({});
      const [attachment, controller] = [new Uint8Array(size), new AbortController()];
      const call = assert.rejects(
        pair.Act({}, { attachment, signal: controller.signal }),
        failure('ABORTED'),
      );
      const later = pair.Echo({});
      while (pair.channel.traffic.sentBytes < 100_000) await new Promise(setImmediate);
      controller.abort();
      await call;
      attachment.fill(2);
      await later;
      assert.deepEqual(changed, expected);
    }
  });
}
