// Compression and checksums of large bodies, which run beside the event loop.
import assert from 'node:assert/strict';
import { gzipSync } from 'node:zlib';
import { Channel, Server } from 'tensorwire/rpc';
import { encodeFrame } from 'tensorwire/wire';
import { defer, detach, failure, kept, test } from '../support/harness.js';
import { rawClient } from '../support/network.js';
import { listening } from '../support/rpc.js';
import { pattern } from '../support/samples.js';

const MiB = 1024 * 1024;

async function echo(options) {
  const order = [];
  const server = new Server(options).setCatchAll((call) => {
    order.push(call.method);
    call.disposeAfterReply(call.attachment);
    return { message: call.message, attachment: call.attachment };
  });
  const address = await listening(server);
  const channel = new Channel(address);
  defer(() => channel.close());
  return { address, channel, order };
}

const frameOf = (method, message, meta) =>
  kept(encodeFrame({ meta: { request: { service: 's', method }, ...meta }, message })).toBytes();

test('a large body comes back whole, and a small call made after it does not wait for its sealing', async () => {
  const { channel, order } = await echo();
  const [message, attachment] = [pattern(9 * MiB), pattern(9 * MiB, 1)];
  await channel.call('s', 'connect', new Uint8Array(0));
  for (const options of [
    { compression: 'gzip' },
    { compression: 'zlib', checksum: true },
    { compression: 'snappy' },
    { checksum: 'with-attachment' },
  ]) {
    order.length = 0;
    const [reply] = await Promise.all([
      channel.call('s', 'large', message, { attachment, ...options }),
      channel.call('s', 'small', new Uint8Array(1), options),
    ]);
    assert.ok(Buffer.from(message).equals(reply.message) && kept(reply.attachment).equals(attachment));
    assert.deepEqual(order, ['small', 'large']);
  }
});

test('frames behind one that is being decompressed keep their order, and limits and checksums still hold', async () => {
  const { address, order } = await echo({ maxDecompressedSize: 20 * MiB });
  const gzipped = (method, size) => frameOf(method, new Uint8Array(size), { compressType: 2 });
  const damaged = frameOf('damaged', pattern(5 * MiB), { checksumType: 1 });
  damaged[damaged.length - 1]++;
  const cut = Buffer.from(
    frameOf('cut', gzipSync(pattern(MiB)).subarray(0, -4), { compressType: 0, contentType: 1 }),
  );
  cut[cut.indexOf(Buffer.from([0x18, 0x00]), 12) + 1] = 2;
  const peer = await rawClient(address);
  await peer.write(
    gzipped('first', 8 * MiB),
    gzipped('second', 8),
    gzipped('bomb', 21 * MiB),
    damaged,
    cut,
    gzipped('last', 8),
  );
  const errors = (await peer.frames(6)).flatMap(({ meta }) => meta.response.errorText ?? []);
  assert.deepEqual(order, ['first', 'second', 'last']);
  assert.match(errors.join('\n'), /maxDecompressedSize.*\n.*checksum_value.*\n.*not valid gzip/);
});

test('a call that is aborted, or loses its memory, while it is being sealed sends nothing', async () => {
  const { channel, order } = await echo();
  const [controller, attachment] = [new AbortController(), new Uint8Array(40 * MiB)];
  const call = (signal) =>
    channel.call('s', 'm', new Uint8Array(0), { attachment, checksum: 'with-attachment', signal });
  const failures = [
    assert.rejects(call(controller.signal), failure('ABORTED')),
    assert.rejects(call(), failure('BUFFER_DETACHED')),
  ];
  controller.abort();
  detach(attachment.buffer);
  await Promise.all(failures);
  await channel.call('s', 'after', new Uint8Array(0));
  assert.deepEqual(order, ['after']);
});

test.run();
