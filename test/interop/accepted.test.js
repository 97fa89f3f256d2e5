// Without brpc at hand: we still write the frames that real brpc accepted, and still accept what it wrote.
import assert from 'node:assert/strict';
import { fixture, hex, test } from '../support/harness.js';
import { clientOf, rawClient, rawServer, serverWithClient } from '../support/network.js';
import { parsePieces } from '../support/parse.js';
import { EXCHANGES, pushAndFetch } from './exchanges.js';

/** Byte for byte; but a compressor's output may change with its version, so those frames are compared decoded. */
function assertSameFrames(actual, recorded) {
  const essence = (bytes) =>
    parsePieces(bytes).frames.map(({ kind, meta, message, attachment, offset, size }) =>
      meta.compressType === 0
        ? hex(bytes.subarray(offset, offset + size))
        : { kind, meta: { ...meta, checksumValue: 0 }, message, attachment },
    );
  assert.ok(recorded.length > 0);
  assert.deepEqual(essence(actual), essence(recorded));
}

for (const [name, [variables, options]] of Object.entries(EXCHANGES)) {
  test(`our client's frames are those that brpc accepted: ${name}`, async () => {
    const replies = fixture(`accepted/our-client-${name}.server.bin`);
    const server = await rawServer();
    const exchange = pushAndFetch(clientOf(server.address, options), variables);
    const peer = await server.accepted();
    for (const [index, { offset, size }] of parsePieces(replies).frames.entries()) {
      await peer.frames(index + 1);
      await peer.write(replies.subarray(offset, offset + size));
    }
    await exchange;
    assertSameFrames(Buffer.concat(peer.chunks), fixture(`accepted/our-client-${name}.client.bin`));
  });

  test(`our server's frames are those that brpc accepted: ${name}`, async () => {
    const peer = await rawClient((await serverWithClient()).address);
    peer.socket.end(fixture(`accepted/our-server-${name}.client.bin`));
    assertSameFrames(await peer.rest(), fixture(`accepted/our-server-${name}.server.bin`));
  });
}

test.run();
