// Shows what crossed the wire, where a peer's API does not.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { defer } from '../support/harness.js';

const PREFACE_SIZE = 24;
const FRAME_HEADER_SIZE = 9;
const DATA = 0;
const PREFIX_SIZE = 5;

/** A relay to `target` for one connection. It keeps the chunks that the client `sent` and `received`. */
export async function tapped(target) {
  const [host, port] = target.split(':');
  const [sent, received, sockets] = [[], [], []];
  const relay = createServer({ noDelay: true }, (near) => {
    const far = connect({ host, port, noDelay: true });
    for (const [from, to, chunks] of [
      [near, far, sent],
      [far, near, received],
    ]) {
      sockets.push(from);
      from
        .on('data', (chunk) => chunks.push(chunk))
        .on('error', () => to.destroy())
        .pipe(to);
    }
  });
  defer(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  return { address: `127.0.0.1:${relay.address().port}`, sent, received };
}

function flagsIn(bytes) {
  const streams = new Map();
  for (let at = 0; at + FRAME_HEADER_SIZE <= bytes.length;) {
    const [start, id] = [at + FRAME_HEADER_SIZE, bytes.readUInt32BE(at + 5)];
    const end = start + bytes.readUIntBE(at, 3);
    if (bytes[at + 3] === DATA) streams.set(id, [...(streams.get(id) ?? []), bytes.subarray(start, end)]);
    at = end;
  }
  return [...streams.values()].flatMap((frames) => {
    const [data, flags] = [Buffer.concat(frames), []];
    for (let at = 0; at + PREFIX_SIZE <= data.length; at += PREFIX_SIZE + data.readUInt32BE(at + 1))
      flags.push(data[at] === 1);
    return flags;
  });
}

/** For each gRPC message that has passed the tap so far, whether it was flagged as compressed. */
export const compressedFlags = ({ sent, received }) => ({
  requests: flagsIn(Buffer.concat(sent).subarray(PREFACE_SIZE)),
  replies: flagsIn(Buffer.concat(received)),
});
