// Each input is what a client sends to one of our servers, started afresh for it.
import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { memoryStats } from 'tensorwire';
import { frame } from '../../test/support/oracle.js';
import { parsePieces } from '../../test/support/parse.js';
import { checkError } from '../support/checks.js';
import { CONVERSATIONS } from '../support/conversations.js';
import {
  feed,
  framesOf,
  inTime,
  received,
  record,
  released,
  SERVER_OPTIONS,
  SERVER_PATH,
} from '../support/live.js';
import { FRAME_WORDS } from '../support/messages.js';
import { readTree, writeTree } from '../support/structure.js';

export const words = [
  ...FRAME_WORDS,
  'GET /',
  '/metrics',
  'GetVariableNoBarrier',
  'CheckpointNotify',
  'Status',
];

const HTTP = ['/health', '/status?x', '/brpc_metrics'].map(
  (path) => `GET ${path} HTTP/1.1\r\nHost: a\r\nAuthorization: secret\r\n\r\n`,
);
const PROBE = frame({
  request: { service_name: 'Absent', method_name: 'Absent' },
  correlation_id: 9,
  authentication_data: Buffer.from('secret'),
});

/** Sends the frames and then the end of input, and returns the server's answer. With `cut`, it just goes away. */
async function exchange(frames, random, cut = false) {
  const socket = connect(SERVER_PATH);
  const answer = received(socket);
  await feed(socket, frames, random);
  socket[cut ? 'destroy' : 'end']();
  return inTime('the server', answer);
}

/** The server's frames. They must be sound, whatever it was sent. */
async function visit({ serve }, input, random, cut) {
  const { liveBlocks } = memoryStats();
  const errors = [];
  const stop = await serve(`unix:${SERVER_PATH}`, {
    ...SERVER_OPTIONS,
    onError: (error) => errors.push(error),
  });
  let answer;
  try {
    answer = await exchange(framesOf(input), random, cut);
    const [probed] = parsePieces(await exchange([PROBE])).frames;
    assert.deepEqual([probed?.meta.correlationId, probed?.meta.response.errorCode], [9n, 1001]);
  } finally {
    await inTime('stopping', stop());
  }
  await released(liveBlocks);
  errors.forEach(checkError);
  if (cut || answer.toString('latin1', 0, 4) === 'HTTP') return [];
  const { frames, error } = parsePieces(answer);
  assert.ifError(error ?? frames.find(({ kind }) => kind === 'damaged')?.error);
  return frames;
}

/** Replies can overtake each other. */
const unordered = (frames) =>
  frames
    .map(({ meta, message, attachment }) =>
      [
        meta.correlationId,
        meta.response?.errorCode,
        message.toString('hex'),
        attachment.toString('hex'),
      ].join(),
    )
    .sort();

function routeFor(conversation) {
  return {
    live: true,
    async seeds() {
      const { client } = await record(conversation);
      const alone = readTree(client).flatMap((node) => (node.magic === 'PRPC' ? writeTree([node]) : []));
      return [client, ...alone, ...(conversation === CONVERSATIONS.guarded ? HTTP : [])];
    },
    async check(input, random) {
      const cut = random.below(4) === 0;
      const replies = await visit(conversation, input, random, cut);
      if (cut || !conversation.repeatable) return;
      const { frames, error } = parsePieces(input, undefined, SERVER_OPTIONS);
      if (error || !frames.every(({ meta }) => meta.request && !meta.streamSettings)) return;
      assert.deepEqual(
        replies.map(({ meta }) => meta.correlationId).sort(),
        frames.map(({ meta }) => meta.correlationId).sort(),
        'there is not one reply for each call',
      );
      if (random.below(2)) assert.deepEqual(unordered(await visit(conversation, input)), unordered(replies));
    },
  };
}

export const routes = Object.fromEntries(
  Object.entries(CONVERSATIONS).map(([name, each]) => [name, routeFor(each)]),
);
