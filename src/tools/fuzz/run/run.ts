import { checkSignal, throwIfAborted, type Abortable } from '../../../core/abort.js';
import { checkBoolean, checkDuration, checkFunction, checkObject, checkText } from '../../../core/checks.js';
import type { FuzzCase, FuzzLayer, Mutation } from '../case.js';
import { Choices } from '../choices.js';
import { checkSeedOptions, Generator, settingOf, type CaseOptions, type SeedOptions } from '../generator.js';
import { withModel } from './ask-model.js';
import { loadFailure, saveFailure } from './failure-file.js';
import { functionSubject, isDeliberate, type FuzzFunction } from './function-subject.js';
import { KnownFailures } from './known-failures.js';
import { changeTexts, isWrong, type Observation, type Outcome, type Seen, type Subject } from './outcome.js';
import type { FuzzServer } from './server-process.js';
import { ServerSubject } from './server-subject.js';
import { shrink, type Candidate } from './shrink.js';
import { versusSubject, type CompareOptions } from './versus.js';

/** Two servers, which get the same cases and must agree. */
export interface FuzzPair extends FuzzServer {
  /** The second server, whose answers are compared with the first one's. */
  readonly versus: FuzzServer;
}

/** What is fuzzed: a function in this process, a server to start, or two servers to compare. */
export type FuzzTarget = FuzzFunction | FuzzServer | FuzzPair;

/** Says how a target's answers are judged, in a run or a replay. */
export interface ReplayOptions extends Abortable, CompareOptions {
  /** The milliseconds that a case may take before the target counts as hung. The default is 2 s. */
  readonly timeoutMs?: number | undefined;
  /** The milliseconds that a server may take to start. The default is 30 s. */
  readonly startTimeoutMs?: number | undefined;
  /** Counts internal errors, such as 2001, HTTP's 500 and gRPC's INTERNAL, as refusals. By default they are failures. */
  readonly allowInternalErrors?: boolean | undefined;
  /**
   * Decides whether what a function threw is a refusal rather than a crash. By default any error is, except a
   * TypeError, a RangeError, a ReferenceError or a failed assertion.
   */
  readonly isRefusal?: ((thrown: unknown) => boolean) | undefined;
}

/** The options of `runFuzz`. */
export interface RunOptions extends CaseOptions, SeedOptions, ReplayOptions {
  /** The milliseconds after which no more cases are started. The default is 60 s. */
  readonly durationMs?: number | undefined;
  /** The most milliseconds to spend on shrinking each failure. The default is 5 s. */
  readonly shrinkMs?: number | undefined;
  /** The folder in which failures are saved for `replayFailure`. Without it they are only returned. */
  readonly failuresDir?: string | undefined;
  /** Receives each failure as it is found, after it has been shrunk. */
  readonly onFailure?: ((failure: FuzzFailure) => void) | undefined;
}

/** A case, and what a target did with it. */
interface Finding extends Observation {
  /** The case that the target was given. */
  readonly case: FuzzCase;
  /** A phrase for each way in which the case differs from the example that it was made from. */
  readonly changes: readonly string[];
}

/** The result of `replayFailure`. */
export interface FuzzResult extends Finding {
  /** Whether the outcome is one that a correct peer would not have had. */
  readonly failed: boolean;
}

/** The first case that showed one fault, after shrinking. */
export interface FuzzFailure extends Finding {
  /**
   * The case's index. With the same options, `start: index, count: 1` makes it again as it was before shrinking, unless
   * its layer is `input`.
   */
  readonly index: number;
  /** Whether the case failed again when it was repeated. If not, an earlier case may be to blame. */
  readonly repeats: boolean;
  /** The path of the saved failure, for `replayFailure`. It is undefined without `failuresDir`. */
  readonly file: string | undefined;
}

/** The number of cases that had each outcome. */
export type OutcomeCounts = Readonly<Record<Outcome, number>>;

/** The result of `runFuzz`. */
export interface FuzzSummary {
  /** The seed that the run used. */
  readonly seed: number;
  /** The number of cases that were run, not counting those tried while shrinking. */
  readonly cases: number;
  /** The number of cases that had a wrong outcome. */
  readonly failed: number;
  /** The number of cases that were left out because one like them had already hung or crashed the target. */
  readonly skipped: number;
  /** Whether the run ended because it reached `count` or `durationMs`. */
  readonly stoppedBy: 'count' | 'time';
  /** How long the run took, in seconds. */
  readonly seconds: number;
  /** The number of cases that had each outcome. */
  readonly outcomes: OutcomeCounts;
  /** Each kind of case that was run, with its own counts. */
  readonly mutations: readonly (Mutation & {
    /** The number of cases of this kind that had each outcome. */
    readonly outcomes: OutcomeCounts;
  })[];
  /** One shrunk case for each distinct fault that was found. */
  readonly failures: readonly FuzzFailure[];
}

const DECODER_LAYERS: readonly FuzzLayer[] = ['frame', 'message', 'tensor', 'input'];
/** The most of a run that shrinking may take, so that many failures still leave time to find more. */
const SHRINKING_SHARE = 1 / 4;

const noOutcomes = (): Record<Outcome, number> => ({
  accepted: 0,
  refused: 0,
  closed: 0,
  errored: 0,
  differed: 0,
  hung: 0,
  crashed: 0,
});

function subjectOf(target: FuzzTarget, options: ReplayOptions): Subject {
  checkObject('options', options);
  const { timeoutMs = 2000, startTimeoutMs = 30_000, isRefusal = isDeliberate, signal } = options;
  checkDuration('timeoutMs', timeoutMs);
  checkDuration('startTimeoutMs', startTimeoutMs);
  checkFunction('isRefusal', isRefusal);
  checkSignal(signal);
  if (typeof target === 'function') return functionSubject(target, isRefusal, timeoutMs);
  checkObject('target', target);
  const allowInternalErrors = checkBoolean('allowInternalErrors', options.allowInternalErrors ?? false);
  const settings = { timeoutMs, startTimeoutMs, allowInternalErrors, signal };
  return 'versus' in target
    ? versusSubject(target, target.versus, settings, options)
    : new ServerSubject(target, settings);
}

const findingOf = (fuzzCase: FuzzCase, { outcome, detail }: Seen): Finding => ({
  ...{ outcome, detail, case: fuzzCase },
  changes: changeTexts(fuzzCase),
});

/** Fuzzes a function, or a server that it starts and stops. Failures are returned in the summary, not thrown. */
export async function runFuzz(target: FuzzTarget, options: RunOptions = {}): Promise<FuzzSummary> {
  const subject = subjectOf(target, options);
  try {
    return await runOn(subject, options);
  } finally {
    await subject.stop();
  }
}

async function runOn(subject: Subject, options: RunOptions): Promise<FuzzSummary> {
  const { durationMs = 60_000, shrinkMs = 5000, failuresDir, onFailure, signal } = options;
  checkDuration('durationMs', durationMs);
  if (shrinkMs !== 0) checkDuration('shrinkMs', shrinkMs);
  if (failuresDir !== undefined) checkText('failuresDir', failuresDir);
  if (onFailure !== undefined) checkFunction('onFailure', onFailure);
  const { seed, start, end: given } = checkSeedOptions(options);
  const { dialect, protocol } = settingOf(options);
  const isServer = subject.whenListening !== undefined;
  const layers = options.layers ?? (isServer ? undefined : DECODER_LAYERS);
  const model = dialect === 'inference' ? await withModel(subject, protocol, options) : {};
  const generator = new Generator({ ...options, ...model, layers }, isServer);
  // There is no end to what is worth trying on a handler.
  const isEndless = options.count === undefined && generator.mutators.some(({ layer }) => layer === 'input');
  const end = isEndless && durationMs < Infinity ? Infinity : given;

  const began = performance.now();
  const mutations = new Map<string, Mutation & { outcomes: Record<Outcome, number> }>();
  const [outcomes, failures, known] = [noOutcomes(), [] as FuzzFailure[], new KnownFailures()];
  let [cases, failed, index, shrinkingLeft] = [0, 0, start, durationMs * SHRINKING_SHARE];

  const investigate = async (found: Candidate, first: Seen): Promise<[FuzzCase, Seen, repeats: boolean]> => {
    const from = performance.now();
    const deadline = Math.min(from + Math.min(shrinkMs, shrinkingLeft), began + durationMs);
    if (first.times)
      return [{ ...found.fuzzCase, script: { ...found.fuzzCase.script, times: first.times } }, first, true];
    let seen = first;
    const stillFails = async (fuzzCase: FuzzCase): Promise<boolean> => {
      const again = await subject.observe(fuzzCase);
      const isSame = again.outcome === first.outcome && again.cause === first.cause;
      if (isSame) seen = again;
      return isSame;
    };
    const repeats = await stillFails(found.fuzzCase);
    const smallest = await shrink(
      found,
      (choices) => generator.attempt(generator.mutatorAt(index), choices),
      stillFails,
      () => repeats && performance.now() < deadline && !signal?.aborted,
    );
    shrinkingLeft -= performance.now() - from;
    return [smallest, seen, repeats];
  };

  for (; index < end && performance.now() - began < durationMs; index++) {
    // A function that never waits would otherwise keep timers and signals from being seen.
    if (index % 64 === 0) await new Promise(setImmediate);
    throwIfAborted('fuzzing', signal);
    const choices = Choices.seeded(seed, index);
    const fuzzCase = generator.make(generator.mutatorAt(index), choices);
    const { name, layer, verdict, description, learn } = fuzzCase;
    if (known.isFatal(fuzzCase)) {
      learn?.({ outcome: 'skipped', detail: '', milliseconds: 0, replyBytes: 0 });
      continue;
    }
    const seen = await subject.observe(fuzzCase);
    const mutation = mutations.get(name) ?? { name, layer, verdict, description, outcomes: noOutcomes() };
    mutations.set(name, mutation);
    for (const counts of [outcomes, mutation.outcomes]) counts[seen.outcome]++;
    cases++;
    if (isWrong(verdict, seen)) {
      failed++;
      if (known.has(fuzzCase, seen)) known.avoid(fuzzCase, seen);
      else {
        const [smallest, last, repeats] = await investigate({ fuzzCase, choices: choices.taken }, seen);
        const isNew = !known.has(smallest, last);
        known.add(smallest, last);
        if (repeats || layer !== 'input') known.avoid(smallest, last);
        if (isNew) {
          const file = failuresDir === undefined ? undefined : await saveFailure(failuresDir, smallest, last);
          const failure = { ...findingOf(smallest, last), index, repeats, file };
          failures.push(failure);
          onFailure?.(failure);
        }
      }
    }
    const { milliseconds = 0, reply } = seen;
    learn?.({
      ...seen,
      milliseconds,
      replyBytes: reply ? reply.message.length + reply.attachment.length : 0,
    });
  }
  return {
    seed,
    cases,
    failed,
    skipped: index - start - cases,
    stoppedBy: index < end ? 'time' : 'count',
    seconds: (performance.now() - began) / 1000,
    outcomes,
    mutations: [...mutations.values()],
    failures,
  };
}

/** Gives a saved failure to a target again, and reports whether it still fails. `file` is the failure's `.json`. */
export async function replayFailure(
  target: FuzzTarget,
  file: string,
  options: ReplayOptions = {},
): Promise<FuzzResult> {
  const subject = subjectOf(target, options);
  const fuzzCase = await loadFailure(checkText('file', file));
  try {
    throwIfAborted('replaying', options.signal);
    const seen = await subject.observe(fuzzCase);
    return { ...findingOf(fuzzCase, seen), failed: isWrong(fuzzCase.verdict, seen) };
  } finally {
    await subject.stop();
  }
}
