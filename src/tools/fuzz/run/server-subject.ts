// A server that is started from the user's command, and again after each case that takes it down.
import { setTimeout as sleep } from 'node:timers/promises';
import { throwIfAborted } from '../../../core/abort.js';
import { checkText, invalid, isList } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import type { Subject } from './outcome.js';
import { answers, play } from './play.js';
import { LOOPBACK } from './raw-connection.js';
import { ServerProcess, type FuzzServer } from './server-process.js';

const POLL_MS = 20;

export interface ServerTimes {
  readonly timeoutMs: number;
  readonly startTimeoutMs: number;
  readonly signal: AbortSignal | undefined;
}

async function untilAnswering(child: ServerProcess, probe: Uint8Array, times: ServerTimes): Promise<void> {
  const { timeoutMs, startTimeoutMs, signal } = times;
  for (const end = performance.now() + startTimeoutMs; !(await answers(child.port, probe, timeoutMs));) {
    await sleep(POLL_MS);
    throwIfAborted('starting the server', signal);
    if (child.ending !== undefined)
      throw new TensorwireError('CONNECTION', `the server did not start: ${child.exitReport()}`);
    if (performance.now() > end) {
      throw new TensorwireError(
        'TIMEOUT',
        `the server did not answer a valid call on ${LOOPBACK}:${child.port} in ${startTimeoutMs} ms (startTimeoutMs); ` +
          'it must listen on the port that {port} in its command, or PORT, gives it',
        { field: 'startTimeoutMs', limit: startTimeoutMs },
      );
    }
  }
}

export function serverSubject(server: FuzzServer, times: ServerTimes): Subject {
  const { command } = server;
  if (!isList(command) || !command[0])
    throw invalid('command', command, 'it must be a program and its arguments');
  for (const word of command) {
    if (checkText('command', word).includes('\0')) throw invalid('command', word, 'it must have no NUL');
  }
  let child: ServerProcess | undefined;
  const stop = async (): Promise<void> => {
    await child?.stop();
    child = undefined;
  };
  return {
    async observe(fuzzCase) {
      const { probe } = fuzzCase.script;
      if (child === undefined) {
        child = await ServerProcess.start(server);
        await untilAnswering(child, probe, times);
      }
      const running = child;
      running.clearOutput();
      const seen = await play(running.port, fuzzCase, times.timeoutMs);
      if (await answers(running.port, probe, times.timeoutMs)) {
        // It may have a thread that is stuck, which would be blamed on later cases.
        if (seen.outcome === 'hung') await stop();
        return seen;
      }
      // A dying process closes its sockets before its exit is known.
      await Promise.race([running.ended, sleep(Math.min(times.timeoutMs, 1000), undefined, { ref: false })]);
      const crashed = running.ending !== undefined;
      await stop();
      return crashed
        ? { outcome: 'crashed', detail: running.exitReport() }
        : { outcome: 'hung', detail: 'it no longer answers a valid call' };
    },
    stop,
  };
}
