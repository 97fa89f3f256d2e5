// A stream that nobody reads holds up nothing else, and holds a bounded amount.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { defer, failure, test, until } from '../support/harness.js';
import { rawClient } from '../support/network.js';
import { frame, streamFrame } from '../support/oracle.js';
import { gate, matrixServer } from '../support/rpc.js';
import { pattern } from '../support/samples.js';

const MiB = 1 << 20;
const [CHUNK, DATA] = [pattern(MiB), 3];

async function countWhole(stream) {
  let count = 0;
  for await (const message of stream) {
    count += Number(message.equals(CHUNK));
    message.dispose();
  }
  return count;
}

/** A plain socket, which keeps to no window, with a stream to a handler that does not read. */
async function flooding(streamOptions) {
  const accepted = gate();
  const Act = () => ({ message: {}, streamOptions, onStream: (stream) => (accepted.open(stream), gate()) });
  const peer = await rawClient((await matrixServer({ handlers: { Act } })).address);
  const call = (method_name, more) => frame({ request: { service_name: 'Matrix', method_name }, ...more });
  await peer.write(call('Act', { stream_settings: { stream_id: 77, writable: true } }));
  const id = (await peer.frames(1))[0].meta.sourceStreamId;
  const stream = await accepted;
  defer(() => stream.abort());
  return { peer, id, stream, echo: call('Echo', { correlation_id: 5 }) };
}

test('a peer that keeps to no window loses that stream at maxUnreadSize, and its calls go on', async () => {
  const { peer, id, stream, echo } = await flooding({ maxUnreadSize: 4 * MiB });
  await peer.write(...Array(8).fill(streamFrame(id, DATA, CHUNK)), echo);
  await until(async () => (await peer.frames(2)).some(({ meta }) => meta.correlationId === 5n));
  await assert.rejects(countWhole(stream), failure('LIMIT_EXCEEDED', /maxUnreadSize/, { limit: 4 * MiB }));
});

test('a backlog of tiny messages takes little heap, and keeps its order among large ones', async () => {
  const { peer, id, stream, echo } = await flooding();
  const messages = Array.from({ length: 200_000 }, (_, index) =>
    index % 50_000 === 99 ? CHUNK : Buffer.from(index % 7 ? `${index}` : ''),
  );
  const bytes = Buffer.concat(messages.map((message) => streamFrame(id, DATA, message)));
  const heapUsed = () => (globalThis.gc(), process.memoryUsage().heapUsed);
  const before = heapUsed();
  await peer.write(bytes, echo);
  await peer.frames(2);
  assert.ok(heapUsed() - before < 8 * MiB, `${heapUsed() - before} bytes`);
  for (const expected of messages) {
    const message = await stream.read();
    assert.ok(message.equals(expected));
    message.dispose();
  }
});

test('a write that was aborted half-way does not go on to send what its memory holds later', async () => {
  const { peer, stream } = await flooding({ windowSize: 64 * MiB });
  peer.socket.pause();
  const bytes = new Uint8Array(MiB);
  let written = 0;
  const writes = Array.from({ length: 60 }, () =>
    stream.write(bytes).then(
      () => written++,
      () => {},
    ),
  );
  // Until the socket is full.
  for (let before = -1; before !== written; await sleep(100)) before = written;
  stream.abort();
  await Promise.all(writes);
  bytes.fill(2);
  peer.socket.resume();
  const frames = await peer.frames(written + 3);
  assert.ok(written < 60 && frames.every(({ data }) => !data.includes(2) || data.length < MiB));
});

test('a message over the frame limit fails its stream alone', async () => {
  const { peer, id, stream, echo } = await flooding();
  await peer.write(streamFrame(id, DATA, Buffer.alloc(65 * MiB)), echo);
  await assert.rejects(stream.read(), failure('LIMIT_EXCEEDED', /maxBodySize/));
  await until(async () => (await peer.frames(2)).some(({ meta }) => meta.correlationId === 5n));
});

test.run();
