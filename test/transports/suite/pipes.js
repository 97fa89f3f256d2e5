// Messages in both directions, and every way to close.
import assert from 'node:assert/strict';
import { memoryStats, Tensor } from 'tensorwire';
import { connect } from 'tensorwire/transfer';
import { failure, kept, until } from '../../support/harness.js';
import { listenerFor, owned, pending, pipePair } from '../../support/pipes.js';
import { startServer } from '../../support/processes.js';
import { floats, pattern } from '../../support/samples.js';

const MiB = 1024 * 1024;
const LARGE = floats(16 * MiB + 4);
const same = (actual, expected) => assert.ok(kept(actual).equals(expected));
const range = (count) => Array.from({ length: count }, (_, index) => index);

export function pipes(check, optionsFor) {
  const pair = () => pipePair(...optionsFor());

  check('payloads only, tensors only, both and neither; each way', async () => {
    const ends = await pair();
    const lod = Tensor.wrap(BigInt64Array.of(1n, 2n, 3n), [3, 1], { lod: [[0, 1, 3]] });
    const payloads = [pattern(10), new Uint8Array(0), pattern(5 * MiB, 1)];
    const tensors = [floats(0), lod, floats(4), LARGE, floats(0)];
    for (const [from, to] of [ends, ends.toReversed()]) {
      for (const message of [
        { payloads },
        { tensors },
        { metadata: '权重', payloads, tensors },
        {},
        { tensors: range(100).map((index) => floats(40, index)) },
      ]) {
        const [, got] = await Promise.all([from.write(message), to.receive()]);
        assert.deepEqual(
          [got.metadata, got.payloads, got.tensors.length],
          [message.metadata ?? '', message.payloads ?? [], message.tensors?.length ?? 0],
        );
        got.tensors.forEach((tensor, index) => same(tensor, message.tensors[index]));
      }
    }
  });

  check("a descriptor says what is coming, and read fills the receiver's memory", async () => {
    const [near, far] = await pair();
    const written = near.write({
      metadata: 'm',
      payloads: [{ data: pattern(8), metadata: 'p' }],
      tensors: [{ tensor: LARGE, name: 'w', metadata: 't', targetDevice: 'cpu' }, floats(8)],
    });
    const { metadata, payloads, tensors } = await far.readDescriptor();
    assert.deepEqual([metadata, payloads], ['m', [{ byteLength: 8, metadata: 'p' }]]);
    assert.deepEqual(tensors[0], {
      name: 'w',
      dtype: 'float32',
      shape: LARGE.shape,
      lod: [],
      byteLength: LARGE.byteLength,
      metadata: 't',
      sourceDevice: 'cpu',
      targetDevice: 'cpu',
    });
    const [bytes, into] = [new Uint8Array(8), Tensor.wrap(new Float32Array(LARGE.size))];
    const message = await far.read({ payloads: [bytes], tensors: [into, undefined] });
    assert.ok(message.tensors[0] === into && into.equals(LARGE) && message.tensors[1].equals(floats(8)));
    assert.deepEqual(bytes, pattern(8));
    await written;
  });

  check('an idle read waits; writes finish before any read; all completes in order', async () => {
    const [near, far] = await pair();
    const first = far.receive();
    assert.ok(await pending(first));
    const [written, read] = [[], []];
    await Promise.all(
      range(10).map((index) =>
        near.write({ metadata: `${index}`, payloads: [pattern(16384)] }).then(() => written.push(index)),
      ),
    );
    const more = [LARGE, floats(4)].map((tensor, index) =>
      near.write({ metadata: `${10 + index}`, tensors: [tensor] }).then(() => written.push(10 + index)),
    );
    await Promise.all(
      [first, ...range(11).map(() => far.receive())].map((got) =>
        got.then(({ metadata, tensors }) => (tensors[0]?.dispose(), read.push(Number(metadata)))),
      ),
    );
    await Promise.all(more);
    assert.deepEqual([written, read], [range(12), range(12)]);
  });

  check('both sides write and then read, and play ping-pong', async () => {
    const ends = await pair();
    for (const pipe of ends) await pipe.write({ tensors: [floats(MiB)] });
    for (const pipe of ends) same((await pipe.receive()).tensors[0], floats(MiB));
    const [near, far] = ends;
    const echoing = (async () => {
      for await (const message of far) await far.write(message);
    })();
    for (const index of range(200)) {
      await near.write({ metadata: `${index}` });
      assert.equal((await near.receive()).metadata, `${index}`);
    }
    await Promise.all([near.close(), echoing]);
  });

  check('a message can be skipped, and a read aborted, and the next is whole', async () => {
    const [near, far] = await pair();
    const written = Promise.all([LARGE, LARGE, floats(8)].map((tensor) => near.write({ tensors: [tensor] })));
    await far.readDescriptor();
    far.skip();
    await far.readDescriptor();
    const [controller, into] = [new AbortController(), Tensor.wrap(new Float32Array(LARGE.size))];
    const read = far.read({ tensors: [into], signal: controller.signal });
    controller.abort();
    await assert.rejects(read, failure('ABORTED'));
    into.data.fill(0);
    same((await far.receive()).tensors[0], floats(8));
    assert.ok(into.data.every((value) => value === 0));
    await written;
  });

  check('closing flushes; then what had come is read, and ten more reads all fail alike', async () => {
    const [near, far] = await pair();
    const writes = [LARGE, floats(4)].map((tensor) => near.write({ tensors: [tensor] }));
    const waiting = assert.rejects(near.receive(), failure('CLOSED', /the pipe was closed/));
    const closed = near.close();
    await assert.rejects(near.write({}), failure('CLOSED'));
    same((await far.receive()).tensors[0], LARGE);
    await Promise.all([closed, waiting, ...writes]);
    same((await far.receive()).tensors[0], floats(4));
    const errors = await Promise.all(
      [...range(10).map(() => far.readDescriptor()), far.write({})].map((call) =>
        call.catch((error) => error),
      ),
    );
    failure('CLOSED', /the peer closed the pipe/)(errors[0]);
    assert.equal(new Set(errors).size, 1);
  });

  check('closing with no flush fails both sides, and lets go of the memory', async () => {
    const [near, far] = await pair();
    const before = memoryStats().liveBlocks;
    const writes = range(3).map(() => assert.rejects(near.write({ tensors: [LARGE] }), failure('CLOSED')));
    await far.readDescriptor();
    await near.close({ flush: false });
    await Promise.all(writes);
    await assert.rejects(far.read(), failure('CONNECTION'));
    await assert.rejects(far[Symbol.asyncIterator]().next(), failure('CONNECTION'));
    assert.ok(memoryStats().liveBlocks <= before);
  });

  check('a peer killed in mid-message gives an error, and leaves nothing', async () => {
    const [{ listen, ...server }, client] = optionsFor();
    const text = (options) =>
      JSON.stringify(options, (_, value) => (value?.type === 'Buffer' ? `${Buffer.from(value)}` : value));
    const peer = await startServer(process.execPath, [
      '--input-type=module',
      '--eval',
      `
      import { listen } from 'tensorwire/transfer';
      const listener = await listen(${text(listen?.address)}, ${text(server)});
      console.log('listening on', listener.address);
      await (await listener.accept()).write({ tensors: [{ type: 'uint8', data: new Uint8Array(2 ** 26), dims: [2 ** 26] }] });`,
    ]);
    const shared = memoryStats().sharedBytes;
    const pipe = owned(connect(peer.address, client));
    await pipe.readDescriptor();
    await peer.stop('SIGKILL');
    const error = await pipe.read().catch((thrown) => thrown);
    failure('CONNECTION')(error);
    assert.equal(await pipe.write({}).catch((thrown) => thrown), error);
    await until(() => memoryStats().sharedBytes <= shared);
  });

  check(
    'accepts queue, and so do early connections; a closed listener answers, and its pipes carry on',
    async () => {
      const [server, client] = optionsFor();
      const listener = await listenerFor(server);
      const dial = async (metadata) => {
        const pipe = owned(connect(listener.address, client));
        await pipe.write({ metadata });
        return pipe;
      };
      const accepts = [listener.accept(), listener.accept()];
      const dialled = [await dial('a'), await dial('b'), await dial('c'), await dial('never accepted')];
      const accepted = (await Promise.all([...accepts, listener.accept()])).map(owned);
      listener.close();
      await assert.rejects(listener.accept(), failure('CLOSED'));
      await assert.rejects(dialled[3].receive(), failure('CONNECTION'));
      await accepted[0].write({ metadata: 'd' });
      assert.deepEqual(
        await Promise.all([...accepted, dialled[0]].map(async (pipe) => (await pipe.receive()).metadata)),
        [...'abcd'],
      );
      await assert.rejects(
        connect(listener.address, { ...client, maxRetries: 0 }).ready(),
        failure('CONNECTION'),
      );
    },
  );
}
