// Plays a case's script on a connection, and says what came of it.
import { setTimeout as sleep } from 'node:timers/promises';
import { printable } from '../../../core/text.js';
import type { RpcMeta } from '../../../protocol/baidu-std/wire/meta.js';
import { PROBE_ID } from '../assemble.js';
import type { FuzzCase, Step } from '../case.js';
import { addressed } from '../dialects/stream.js';
import { MAX_DETAIL_LENGTH, type Observation } from './outcome.js';
import { RawConnection } from './raw-connection.js';

/** How long after the probe's reply that of the case may still come: a server can answer them in either order. */
const OVERTAKING_MS = 50;

const probed = (peer: RawConnection): boolean =>
  peer.replies.some(({ correlationId }) => correlationId === PROBE_ID);
const replyOn = (peer: RawConnection): RpcMeta | undefined =>
  peer.replies.find(({ correlationId }) => correlationId !== PROBE_ID);
const answered = (peer: RawConnection): boolean => replyOn(peer) !== undefined || peer.garbled !== undefined;

const refused = (detail: string): Observation => ({
  outcome: 'refused',
  detail: printable(detail, MAX_DETAIL_LENGTH),
});
const hung = (detail: string): Observation => ({ outcome: 'hung', detail });
const CLOSED: Observation = { outcome: 'closed', detail: 'it closed the connection' };

/** Undefined if the server has neither answered nor closed. */
function answerOn(peer: RawConnection, { verdict, script }: FuzzCase): Observation | undefined {
  const reply = replyOn(peer);
  if (!reply) {
    if (peer.garbled !== undefined) return refused(`its answer is no frame: ${peer.garbled}`);
    return peer.closed ? CLOSED : undefined;
  }
  const { errorCode = 0, errorText = '' } = reply.response ?? {};
  if (errorCode !== 0) return refused(`${errorCode} ${errorText}`);
  if (verdict === 'accept' && reply.correlationId !== script.correlationId)
    return refused(`its reply has the id ${reply.correlationId}, not ${script.correlationId}`);
  return { outcome: 'accepted', detail: '' };
}

async function playCall(peer: RawConnection, fuzzCase: FuzzCase, timeoutMs: number): Promise<Observation> {
  const { steps, ending, probe } = fuzzCase.script;
  for (const [index, { bytes }] of steps.entries()) {
    // A pause, or the pieces would be read as one.
    if (index > 0) await sleep(1);
    peer.write(bytes);
  }
  if (ending === 'cut') peer.end();
  if (ending === 'maybe-reply') peer.write(probe);
  await peer.until(() => answered(peer) || probed(peer), timeoutMs);
  if (probed(peer)) await peer.until(() => answered(peer), OVERTAKING_MS);
  const silent =
    ending === 'cut' ? 'it neither replied nor closed after we did' : 'it neither replied nor closed';
  return answerOn(peer, fuzzCase) ?? (probed(peer) ? refused('it dropped the frame') : hung(silent));
}

async function playStream(peer: RawConnection, fuzzCase: FuzzCase, timeoutMs: number): Promise<Observation> {
  const { steps, ending, probe } = fuzzCase.script;
  const [opening, ...frames] = steps as [Step, ...Step[]];
  peer.write(opening.bytes);
  await peer.until(() => answered(peer), timeoutMs);
  const opened = answerOn(peer, fuzzCase) ?? hung('it did not answer the call that offers a stream');
  if (opened.outcome !== 'accepted') return opened;
  const settings = replyOn(peer)?.streamSettings;
  if (!settings) return refused('it answered the call, but took no stream');
  const ids = [settings.streamId, ...settings.extraStreamIds];
  for (const { bytes, stream } of frames) {
    const id = stream === undefined ? undefined : ids[stream];
    if (id !== undefined) peer.write(addressed(bytes, id));
    else if (stream === undefined) peer.write(bytes);
  }
  // Stream frames have no replies, so the probe's shows that they have been read.
  if (ending === 'stream-cut') peer.end();
  else peer.write(probe);
  if (!(await peer.until(() => probed(peer), timeoutMs)))
    return hung('it stopped answering on the connection');
  if (peer.reset) return refused('it reset the stream');
  return probed(peer) ? opened : CLOSED;
}

async function onNewConnection<T>(port: number, use: (peer: RawConnection) => Promise<T>): Promise<T> {
  const peer = new RawConnection(port);
  try {
    return await use(peer);
  } finally {
    peer.destroy();
  }
}

export function play(port: number, fuzzCase: FuzzCase, timeoutMs: number): Promise<Observation> {
  const player = fuzzCase.script.ending.startsWith('stream') ? playStream : playCall;
  return onNewConnection(port, (peer) => player(peer, fuzzCase, timeoutMs));
}

/** Whether a new connection gets any reply to the probe, even an error. */
export function answers(port: number, probe: Uint8Array, timeoutMs: number): Promise<boolean> {
  return onNewConnection(port, async (peer) => {
    peer.write(probe);
    await peer.until(() => probed(peer), timeoutMs);
    return probed(peer);
  });
}
