// Each input is what a server sends to one of our clients before it closes. Every call, read and write must settle.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { memoryStats } from 'tensorwire';
import { PsClient } from 'tensorwire/paddle';
import { frame } from '../../test/support/oracle.js';
import { checkError, settled } from '../support/checks.js';
import { CONVERSATIONS } from '../support/conversations.js';
import {
  CLIENT_OPTIONS,
  feed,
  framesOf,
  inTime,
  PEER_PATH,
  received,
  record,
  released,
} from '../support/live.js';
import { FRAME_WORDS } from '../support/messages.js';

export const words = [...FRAME_WORDS, '"error"', '"item"', '"code"', '["typed",0]', '["rows",', 'TypeError'];

const attempt = (step) => step().catch(checkError);

/** Answers the first connection with the input, once it has spoken, and drops any other. */
async function playServer(use, input, random) {
  const { liveBlocks } = memoryStats();
  const frames = framesOf(input);
  let played;
  const play = async (socket) => {
    const closed = received(socket);
    await Promise.race([new Promise((resolve) => socket.once('data', resolve)), closed]);
    await feed(socket, frames, random);
    socket[random.below(4) === 0 ? 'destroy' : 'end']();
    await closed;
  };
  const server = createServer((socket) => (played ? socket.destroy() : (played = play(socket))));
  await once(server.listen(PEER_PATH), 'listening');
  try {
    await inTime('the client', use(`unix:${PEER_PATH}`, CLIENT_OPTIONS, attempt));
    await inTime('closing', played);
  } finally {
    server.close();
  }
  await released(liveBlocks);
}

const routeFor = (use, seeds) => ({
  live: true,
  seeds,
  check: (input, random) => playServer(use, input, random),
});

/** We have no such server, so its replies are spelled out. */
const parameterServer = routeFor(
  async (address, options) => {
    const tables = [
      { id: 0, kind: 'dense', size: 2 },
      { id: 1, kind: 'sparse', width: 2 },
      { id: 2, kind: 'geo', width: 2, trainers: 1 },
    ];
    const client = new PsClient([address], { ...options, tables });
    const pulled = [
      await attempt(() => client.pullDense(0)),
      await attempt(() => client.pullSparse(1, [7n])),
      (await attempt(() => client.pullGeo(2)))?.values,
    ];
    settled(pulled.filter(Boolean).entries());
    await attempt(() => client.statistics(1));
    client.close();
  },
  () => {
    const reply = (id, attachment, data = []) =>
      frame({ correlation_id: id }, [8, 0, 26, data.length, ...data], attachment);
    const oneRow = Buffer.alloc(20).fill(1, 0, 1);
    return [
      Buffer.concat([
        reply(1, Buffer.alloc(12)),
        reply(2, Buffer.alloc(8)),
        reply(3, oneRow),
        reply(4, [], Buffer.alloc(16)),
      ]),
    ];
  },
);

export const routes = {
  parameterServer,
  ...Object.fromEntries(
    Object.entries(CONVERSATIONS)
      .filter(([name]) => name !== 'guarded')
      .map(([name, each]) => [name, routeFor(each.use, async () => [(await record(each)).server])]),
  ),
};
