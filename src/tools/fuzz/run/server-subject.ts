// A server that is started from the user's command, and again after each case that takes it down or spoils it.
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { throwIfAborted } from '../../../core/abort.js';
import { checkObject, checkText, invalid, isList } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import type { FuzzCase, Step } from '../case.js';
import { MAX_TIMES, seenAs, type Player, type Seen, type Subject } from './outcome.js';
import { framePlayer } from './play.js';
import { postPlayer, type ReplyForm } from './post.js';
import { LOOPBACK } from './raw-connection.js';
import { ServerProcess, type FuzzServer } from './server-process.js';

const POLL_MS = 20;
/** After a case has hung, the probe only tells whether the whole server has. */
const BRIEF_MS = 500;
/** The most of a run that goes into restarting a server whose state has changed. */
const RESTARTING_SHARE = 1 / 4;

export interface ServerSettings {
  readonly timeoutMs: number;
  readonly startTimeoutMs: number;
  readonly allowInternalErrors: boolean;
  readonly signal: AbortSignal | undefined;
  readonly replyForm?: ReplyForm;
}

interface Session {
  readonly child: ServerProcess;
  readonly player: Player;
  /** How often in a row each example was accepted at the start, up to twice. */
  readonly accepted: Map<Step, number>;
}

const isAnswer = ({ outcome }: Seen): boolean => outcome !== 'hung' && outcome !== 'closed';

/** Other cases bring valid calls with them, which may change the server's state. */
const isAlone = ({ script: { ending, before, after } }: FuzzCase): boolean =>
  (ending === 'reply' || ending === 'cut') && before.length + after.length === 0;

export class ServerSubject implements Subject {
  readonly #server: FuzzServer;
  readonly #settings: ServerSettings;
  readonly #began = performance.now();
  #child: ServerProcess | undefined;
  #session: Session | undefined;
  #startMs = 0;
  #restartingMs = 0;

  constructor(server: FuzzServer, settings: ServerSettings) {
    checkObject('target', server);
    const { command } = server;
    if (!isList(command) || !command[0])
      throw invalid('command', command, 'it must be a program and its arguments');
    for (const word of command) {
      if (checkText('command', word).includes('\0')) throw invalid('command', word, 'it must have no NUL');
    }
    [this.#server, this.#settings] = [server, settings];
  }

  get isRunning(): boolean {
    return this.#session !== undefined;
  }

  async whenListening<T>(ask: (port: number) => Promise<T | undefined>): Promise<T> {
    const { startTimeoutMs, signal } = this.#settings;
    const child = (this.#child ??= await ServerProcess.start(this.#server));
    for (const end = performance.now() + startTimeoutMs; ;) {
      const result = await ask(child.port);
      if (result !== undefined) return result;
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

  async observe(fuzzCase: FuzzCase): Promise<Seen> {
    const { timeoutMs } = this.#settings;
    const { probe, times } = fuzzCase.script;
    const session = (this.#session ??= await this.#start(fuzzCase));
    const { child, player } = session;
    // Another method's example may have taken away what this one needs.
    const isReady = times === 1 || (await player.ask(probe, timeoutMs)).outcome === 'accepted';
    let seen = await this.#play(session, fuzzCase);
    for (let time = 1; time < times && seen.outcome === 'refused'; time++)
      seen = await this.#play(session, fuzzCase);
    const next = this.#judged(
      await player.ask(probe, seen.outcome === 'hung' ? Math.min(timeoutMs, BRIEF_MS) : timeoutMs),
    );
    if (!isAnswer(next)) return this.#takenDown(child, next);
    // It may have a thread that is stuck, which would be blamed on later cases.
    if (seen.outcome === 'hung') await this.stop();
    if (seen.outcome === 'errored') seen = await this.#explained(child, seen);
    const accepted = isReady ? (session.accepted.get(probe) ?? 0) : 0;
    if (next.outcome === 'accepted' || accepted === 0 || seen.outcome === 'hung') return seen;
    if (next.outcome === 'refused' && times === 1) return this.#stateChanged(fuzzCase, seen, accepted > 1);
    const when = times > 1 ? `once it had been refused ${times} times` : 'after it';
    // A server may write its log after its reply.
    await player.ask(probe, timeoutMs);
    const spoilt = await this.#explained(
      child,
      seenAs('errored', `${when}, the example failed: ${next.detail}`),
    );
    await this.stop();
    return { ...(seen.outcome === 'errored' ? seen : spoilt), spoils: true };
  }

  async stop(): Promise<void> {
    const child = this.#child;
    this.#session?.player.close();
    this.#child = this.#session = undefined;
    await child?.stop();
  }

  async #stopForRestart(): Promise<void> {
    await this.stop();
    this.#restartingMs += this.#startMs;
  }

  async #start({ protocol, script: { setup, probe } }: FuzzCase): Promise<Session> {
    const [{ timeoutMs, replyForm }, began] = [this.#settings, performance.now()];
    const [first = probe, ...rest] = setup;
    const [player, answer] = await this.whenListening(async (port) => {
      const tried = protocol === 'baidu_std' ? framePlayer(port) : postPlayer(port, protocol, replyForm);
      const seen = await tried.ask(first, timeoutMs);
      if (isAnswer(seen)) return [tried, seen] as const;
      tried.close();
      return undefined;
    });
    const accepts = async (step: Step): Promise<number> =>
      Number((await player.ask(step, timeoutMs)).outcome === 'accepted');
    const accepted = new Map(setup.length > 0 ? [[first, Number(answer.outcome === 'accepted')]] : []);
    for (const step of rest) accepted.set(step, await accepts(step));
    for (const [step, count] of accepted) if (count > 0) accepted.set(step, count + (await accepts(step)));
    this.#startMs = performance.now() - began;
    return { child: this.#child as ServerProcess, player, accepted };
  }

  #judged(seen: Seen): Seen {
    return seen.outcome === 'errored' && this.#settings.allowInternalErrors
      ? { ...seen, outcome: 'refused' }
      : seen;
  }

  async #play({ child, player }: Session, fuzzCase: FuzzCase): Promise<Seen> {
    const [{ timeoutMs }, { before, after }] = [this.#settings, fuzzCase.script];
    for (const step of before) await player.ask(step, timeoutMs);
    child.clearOutput();
    const began = performance.now();
    const seen = {
      ...this.#judged(await player.play(fuzzCase, timeoutMs)),
      milliseconds: performance.now() - began,
    };
    for (const step of seen.outcome === 'hung' ? [] : after) {
      const { outcome, detail } = this.#judged(await player.ask(step, timeoutMs));
      if (outcome === 'hung') return seenAs(outcome, `a call after it hung: ${detail}`);
      if (outcome === 'errored' && seen.outcome !== 'errored')
        Object.assign(seen, seenAs(outcome, `a call after it failed: ${detail}`));
    }
    return seen;
  }

  async #explained(child: ServerProcess, seen: Seen): Promise<Seen> {
    // It has answered another call since, but its log comes by another pipe, which the next whole turn reads.
    for (let turn = 0; turn < 2; turn++) await setImmediate();
    const cause = child.cause();
    if (!cause) return seen;
    return {
      ...seenAs('errored', `${seen.detail.replace(/ the server failed to handle.*/, '')}: ${cause.text}`),
      cause: cause.key,
    };
  }

  async #takenDown(child: ServerProcess, { outcome }: Seen): Promise<Seen> {
    // A dying process closes its sockets before its exit is known.
    const patience = outcome === 'closed' ? Math.min(this.#settings.timeoutMs, 1000) : 0;
    await Promise.race([child.ended, sleep(patience, undefined, { ref: false })]);
    const crashed = child.ending !== undefined;
    await this.stop();
    if (!crashed) return seenAs('hung', 'it no longer answers a valid call');
    return { outcome: 'crashed', detail: child.exitReport(), cause: child.cause()?.key };
  }

  /**
   * The example is refused, which it was not at first. Accepted calls may have filled a table or deleted a key, and that is
   * no fault. But refused calls must change nothing, as they do when each keeps a lock or a slot.
   */
  async #stateChanged(fuzzCase: FuzzCase, seen: Seen, isRepeatable: boolean): Promise<Seen> {
    const excused = { ...seen, excused: true };
    if (!isRepeatable || this.#restartingMs > RESTARTING_SHARE * (performance.now() - this.#began))
      return excused;
    await this.#stopForRestart();
    if (seen.outcome !== 'refused' || fuzzCase.verdict === 'accept' || !isAlone(fuzzCase)) return excused;
    const again = await this.observe({ ...fuzzCase, script: { ...fuzzCase.script, times: MAX_TIMES } });
    await this.#stopForRestart();
    const leaks = again.outcome === 'errored' && again.detail.startsWith('once');
    return leaks && (await this.#takesTwice(fuzzCase))
      ? { ...again, cause: again.cause ?? 'leak', times: MAX_TIMES }
      : excused;
  }

  /** The control for that: whether a new server accepts the example twice with nothing between, as it may not a `Create`. */
  async #takesTwice(fuzzCase: FuzzCase): Promise<boolean> {
    const { player } = (this.#session = await this.#start(fuzzCase));
    const ask = (): Promise<Seen> => player.ask(fuzzCase.script.probe, this.#settings.timeoutMs);
    const { outcome } = await ask().then(ask);
    await this.#stopForRestart();
    return outcome === 'accepted';
  }
}
