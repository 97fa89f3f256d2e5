// A server that answers a StoreClient's calls with an input's frames, in order, and then with its last one again.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { memoryStats } from 'tensorwire';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { storeReply } from '../../../test/support/store-frames.js';
import { checkError, settled } from '../checks.js';
import { modelTensors } from '../conversations.js';
import { scratchPath } from '../files.js';
import { CLIENT_OPTIONS, inTime, PEER_PATH, record, released } from '../live.js';
import { readTree, writeTree } from '../structure.js';
import { readFrames } from './connection.js';

const [RESPONSE, CORRELATION_ID, ATTACHMENT_SIZE, USER_FIELDS] = [2, 4, 5, 9];
/** After so many calls beyond its frames, the server hangs up. */
const MAX_REPEATS = 24;
const MAX_GROWTH = 256 * 1024 * 1024;
/** An empty reply to these means "ask again", which the client does after a pause. */
const POLLS = ['Commit', 'Watch'];
const MAX_POLLS = 2;

function checkVersion({ version, tensorCount, byteLength, committedAt }) {
  for (const count of [version, tensorCount, byteLength, committedAt.getTime()])
    assert.ok(Number.isSafeInteger(count) && count >= 0, `a version has a count of ${count}`);
}

/** Each checks what the client gave it. `served()` is the bytes of the replies to Read. */
const USES = {
  async pull(client, served) {
    const model = await client.pull('m');
    const tensors = settled(model.tensors);
    const bytes = Buffer.concat(tensors.map(({ elements }) => elements));
    checkVersion(model);
    assert.ok(bytes.equals(served?.() ?? bytes), 'a pull gave bytes that the server did not send');
    assert.equal(tensors.length, model.tensorCount, 'a pull is not whole');
  },
  async pullFile(client) {
    checkVersion(
      await client.pullFile('m', scratchPath('m.safetensors'), { names: ['a', 'la*'], checksum: true }),
    );
  },
  async list(client) {
    (await client.list()).forEach(checkVersion);
  },
  async watch(client) {
    // It outlasts a server that has gone, so only its first version is waited for.
    for await (const version of client.watch('m')) return checkVersion(version);
  },
  async push(client) {
    checkVersion(await client.push('m', modelTensors(), { checksum: true }));
  },
  async refused(client) {
    await client.delete('absent').catch(checkError);
  },
};

async function withClient(address, options, action) {
  const client = new StoreClient(address, options);
  await action(client).finally(() => client.close());
}

async function serveModel(address, options) {
  const server = new StoreServer({ ...options, onError: checkError });
  await server.listen({ address });
  await withClient(address, CLIENT_OPTIONS, (client) =>
    client.push('m', modelTensors(), { metadata: { k: 'v' } }),
  );
  return () => server.close({ graceMs: 0 });
}

/** Only its meta's verdict is kept, so that it is always an answer to the call. */
function answer({ meta, message, attachment }, id) {
  const own = [{ field: CORRELATION_ID, number: id }, { field: ATTACHMENT_SIZE }];
  const verdict = meta.filter(({ field }) => field === RESPONSE || field === USER_FIELDS);
  return writeTree([{ magic: 'PRPC', meta: [...own, ...verdict], message, attachment }]);
}

async function lieTo(use, input) {
  const frames = readTree(input).filter(({ magic }) => magic === 'PRPC');
  if (frames.length === 0) return;
  const [{ liveBlocks }, resident] = [memoryStats(), process.memoryUsage.rss()];
  const [calls, served] = [[], []];
  let client;
  let pollCount = 0;
  const server = createServer((socket) => {
    socket.on('close', () => client.close());
    readFrames(socket, ({ request, correlation_id: id }, message) => {
      assert.ok(process.memoryUsage.rss() - resident < MAX_GROWTH, 'the client takes memory on a promise');
      const polls = POLLS.includes(request.method_name);
      if (calls.length >= frames.length + MAX_REPEATS || (polls && ++pollCount > MAX_POLLS))
        return socket.destroy();
      const call = `${request.method_name} ${message.toString('hex')}`;
      assert.ok(polls || !calls.includes(call), 'the client asks the same again');
      const reply = frames[calls.push(call) - 1] ?? frames.at(-1);
      if (request.method_name === 'Read') served.push(writeTree(reply.attachment));
      return socket.write(answer(reply, id));
    });
  });
  await once(server.listen(PEER_PATH), 'listening');
  try {
    await withClient(`unix:${PEER_PATH}`, CLIENT_OPTIONS, (made) =>
      inTime('the client', use((client = made), () => Buffer.concat(served)).catch(checkError)),
    );
  } finally {
    await inTime('closing', once(server.close(), 'close'));
  }
  await released(liveBlocks);
}

/** A listing of one model has a single page, so its recording cannot show how one goes on. */
const PAGES = [1, 2].map((next) =>
  storeReply('ListModels', { versions: [{ model: 'm', version: next }], next }),
);

export const liarRoutes = Object.fromEntries(
  Object.entries(USES).map(([name, use]) => {
    const honest = { serve: serveModel, use: (address, options) => withClient(address, options, use) };
    const seeds = async () => [
      (await record(honest)).server,
      ...(name === 'list' ? [Buffer.concat(PAGES)] : []),
    ];
    return [name, { live: true, seeds, check: (input) => lieTo(use, input) }];
  }),
);
