// The far end of a live connection, on a Unix socket in the scratch folder.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { memoryStats } from 'tensorwire';
import { newStreamId } from '../../dist/protocol/baidu-std/stream/table.js';
import { piecesOf } from './checks.js';
import { SIZE_LIMIT } from './conversations.js';
import { scratchPath } from './files.js';
import { readTree, renumberStreams, writeTree } from './structure.js';

const DEADLINE_MS = 20_000;
const MAX_STREAMS = 4;
/** Room for each stream's message and tensor, in both directions, and for the calls of the longest input. */
const MAX_LIVE_BYTES = 16 * MAX_STREAMS * SIZE_LIMIT;

const LIMITS = { maxBodySize: SIZE_LIMIT, sharedMemory: false };
export const SERVER_OPTIONS = { ...LIMITS, maxStreams: MAX_STREAMS };
/** The deadline is longer than ours, so that a call which only its timer would end counts as a hang. */
export const CLIENT_OPTIONS = { ...LIMITS, maxRetries: 0, timeoutMs: 2 * DEADLINE_MS };

export const SERVER_PATH = scratchPath('server');
export const PEER_PATH = scratchPath('peer');

export async function inTime(what, promise) {
  let timer;
  const late = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`${what} hangs`)), DEADLINE_MS);
  });
  return Promise.race([promise, late]).finally(() => clearTimeout(timer));
}

/** Resolves to all that the socket receives, once it has closed. */
export function received(socket) {
  const chunks = [];
  socket.on('data', (chunk) => chunks.push(chunk)).on('error', () => {});
  return new Promise((resolve) => socket.on('close', () => resolve(Buffer.concat(chunks))));
}

/** Stream ids count up through a process's life, so an input holds them as offsets from the next one. */
export function framesOf(input) {
  const [nodes, base] = [readTree(input), newStreamId()];
  renumberStreams(nodes, (offset) => base + offset);
  return nodes.map((node) => writeTree([node]));
}

/** Writes frames all at once, one by one, or in pieces, with turns of the event loop in which they are read. */
export async function feed(socket, frames, random) {
  const way = random?.below(4) ?? 0;
  const whole = Buffer.concat(frames);
  const pieces = way === 0 ? [whole] : way === 1 && whole.length < 2000 ? piecesOf(whole, random) : frames;
  for (const piece of pieces) {
    if (!socket.writable) break;
    socket.write(piece);
    for (let turns = pieces === frames ? 2 : 1; turns > 0; turns--) await nextTurn();
    assert.ok(memoryStats().liveBytes <= MAX_LIVE_BYTES, 'more memory is in use than the limits allow');
  }
}

/** What a closed connection held is let go within a few turns, or once the thread pool has compressed it. */
export async function released(liveBlocks) {
  for (let turns = 0; turns < 120 && memoryStats().liveBlocks > liveBlocks; turns++)
    await (turns < 20 ? nextTurn() : sleep(2));
}

function withRelativeIds(bytes) {
  const [nodes, ids] = [readTree(bytes), []];
  renumberStreams(nodes, (id) => (ids.push(id), id));
  const first = ids.reduce((least, id) => (id < least ? id : least), ids[0]);
  renumberStreams(nodes, (id) => id - first + 1n);
  return writeTree(nodes);
}

/** What the `client` and the `server` of a conversation send each other. */
export async function record({ serve, use }) {
  const stop = await serve(`unix:${SERVER_PATH}`, SERVER_OPTIONS);
  let directions;
  const relay = createServer((near) => {
    const far = connect(SERVER_PATH);
    directions = Promise.all([near, far].map(received));
    near.pipe(far).pipe(near);
    // A write to a client that has gone ends the piping with neither side told.
    near.on('close', () => far.end().resume());
  });
  await once(relay.listen(PEER_PATH), 'listening');
  // One call of `calls` is to a method with no handler.
  const attempt = (step) => step().catch((error) => assert.equal(error.rpcCode, 2001, error));
  await inTime('the recording', use(`unix:${PEER_PATH}`, CLIENT_OPTIONS, attempt));
  const [client, server] = (await inTime('the recording', directions)).map(withRelativeIds);
  await Promise.all([stop(), once(relay.close(), 'close')]);
  return { client, server };
}
