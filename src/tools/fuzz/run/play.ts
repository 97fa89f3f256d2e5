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

const probed = (line: RawConnection): boolean =>
  line.replies.some(({ correlationId }) => correlationId === PROBE_ID);
const replyOn = (line: RawConnection): RpcMeta | undefined =>
  line.replies.find(({ correlationId }) => correlationId !== PROBE_ID);
const answered = (line: RawConnection): boolean => replyOn(line) !== undefined || line.garbled !== undefined;

const refused = (detail: string): Observation => ({
  outcome: 'refused',
  detail: printable(detail, MAX_DETAIL_LENGTH),
});
const hung = (detail: string): Observation => ({ outcome: 'hung', detail });
const CLOSED: Observation = { outcome: 'closed', detail: 'it closed the connection' };

/** Undefined if the server has neither answered nor closed. */
function answerOn(line: RawConnection, { verdict, script }: FuzzCase): Observation | undefined {
  const reply = replyOn(line);
  if (!reply) {
    if (line.garbled !== undefined) return refused(`its answer is no frame: ${line.garbled}`);
    return line.closed ? CLOSED : undefined;
  }
  const { errorCode = 0, errorText = '' } = reply.response ?? {};
  if (errorCode !== 0) return refused(`${errorCode} ${errorText}`);
  if (verdict === 'accept' && reply.correlationId !== script.correlationId)
    return refused(`its reply has the id ${reply.correlationId}, not ${script.correlationId}`);
  return { outcome: 'accepted', detail: '' };
}

async function playCall(line: RawConnection, fuzzCase: FuzzCase, timeoutMs: number): Promise<Observation> {
  const { steps, ending, probe } = fuzzCase.script;
  for (const [index, { bytes }] of steps.entries()) {
    // A pause, or the pieces would be read as one.
    if (index > 0) await sleep(1);
    line.write(bytes);
  }
  if (ending === 'cut') line.end();
  if (ending === 'maybe-reply') line.write(probe);
  await line.until(() => answered(line) || probed(line), timeoutMs);
  if (probed(line)) await line.until(() => answered(line), OVERTAKING_MS);
  const silent =
    ending === 'cut' ? 'it neither replied nor closed after we did' : 'it neither replied nor closed';
  return answerOn(line, fuzzCase) ?? (probed(line) ? refused('it dropped the frame') : hung(silent));
}

async function playStream(line: RawConnection, fuzzCase: FuzzCase, timeoutMs: number): Promise<Observation> {
  const { steps, ending, probe } = fuzzCase.script;
  const [opening, ...frames] = steps as [Step, ...Step[]];
  line.write(opening.bytes);
  await line.until(() => answered(line), timeoutMs);
  const opened = answerOn(line, fuzzCase) ?? hung('it did not answer the call that offers a stream');
  if (opened.outcome !== 'accepted') return opened;
  const settings = replyOn(line)?.streamSettings;
  if (!settings) return refused('it answered the call, but took no stream');
  const ids = [settings.streamId, ...settings.extraStreamIds];
  for (const { bytes, stream } of frames) {
    const id = stream === undefined ? undefined : ids[stream];
    if (id !== undefined) line.write(addressed(bytes, id));
    else if (stream === undefined) line.write(bytes);
  }
  // Stream frames have no replies, so the probe's shows that they have been read.
  if (ending === 'stream-cut') line.end();
  else line.write(probe);
  if (!(await line.until(() => probed(line), timeoutMs)))
    return hung('it stopped answering on the connection');
  if (line.reset) return refused('it reset the stream');
  return probed(line) ? opened : CLOSED;
}

async function onNewLine<T>(port: number, use: (line: RawConnection) => Promise<T>): Promise<T> {
  const line = new RawConnection(port);
  try {
    return await use(line);
  } finally {
    line.destroy();
  }
}

export function play(port: number, fuzzCase: FuzzCase, timeoutMs: number): Promise<Observation> {
  const player = fuzzCase.script.ending.startsWith('stream') ? playStream : playCall;
  return onNewLine(port, (line) => player(line, fuzzCase, timeoutMs));
}

/** Whether a new connection gets any reply to the probe, even an error. */
export function answers(port: number, probe: Uint8Array, timeoutMs: number): Promise<boolean> {
  return onNewLine(port, async (line) => {
    line.write(probe);
    await line.until(() => probed(line), timeoutMs);
    return probed(line);
  });
}
