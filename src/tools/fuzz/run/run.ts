import { checkSignal, throwIfAborted, type Abortable } from '../../../core/abort.js';
import { checkDuration, checkFunction, checkObject, checkText } from '../../../core/checks.js';
import type { FuzzCase, FuzzLayer, Mutation } from '../case.js';
import { Choices } from '../choices.js';
import { checkSeedOptions, Generator, type CaseOptions, type SeedOptions } from '../generator.js';
import { loadFailure, saveFailure } from './failure-file.js';
import { functionSubject, isDeliberate, type FuzzFunction } from './function-subject.js';
import { isFatal, isWrong, type Observation, type Outcome, type Subject } from './outcome.js';
import type { FuzzServer } from './server-process.js';
import { serverSubject } from './server-subject.js';
import { shrink, type Candidate } from './shrink.js';

export type FuzzTarget = FuzzFunction | FuzzServer;

export interface ReplayOptions extends Abortable {
  /** How long a case may take before the target has hung: 2000. */
  readonly timeoutMs?: number | undefined;
  /** How long a server may take to start: 30000. */
  readonly startTimeoutMs?: number | undefined;
  /** Whether what a function threw is a refusal, not a crash. By default any error is, but for a TypeError, a RangeError, a ReferenceError or a failed assertion. */
  readonly isRefusal?: ((thrown: unknown) => boolean) | undefined;
}

export interface RunOptions extends CaseOptions, SeedOptions, ReplayOptions {
  /** No case is started after this long: 60000. */
  readonly durationMs?: number | undefined;
  /** The most to spend on shrinking each failure: 5000. */
  readonly shrinkMs?: number | undefined;
  /** Where failures are saved. Without it they are only returned. */
  readonly failuresDir?: string | undefined;
  /** Called as each is found, after shrinking. */
  readonly onFailure?: ((failure: FuzzFailure) => void) | undefined;
}

export interface FuzzResult extends Observation {
  readonly case: FuzzCase;
  /** Whether a correct peer would not have done that. */
  readonly failed: boolean;
}

/** The first case of one name with one wrong outcome, shrunk. */
export interface FuzzFailure extends Observation {
  readonly case: FuzzCase;
  /** With the same options, `start: index, count: 1` makes the case as it was before shrinking. */
  readonly index: number;
  /** False if it did not fail a second time, as when an earlier case is to blame. */
  readonly repeats: boolean;
  readonly file: string | undefined;
}

export type OutcomeCounts = Readonly<Record<Outcome, number>>;

export interface FuzzSummary {
  readonly seed: number;
  /** How many were run, not counting those of shrinking. */
  readonly cases: number;
  /** How many of them had a wrong outcome. */
  readonly failed: number;
  /** Cases left out because one of their name had already hung or crashed the target. */
  readonly skipped: number;
  readonly stoppedBy: 'count' | 'time';
  readonly seconds: number;
  readonly outcomes: OutcomeCounts;
  readonly mutations: readonly (Mutation & { readonly outcomes: OutcomeCounts })[];
  readonly failures: readonly FuzzFailure[];
}

const DECODER_LAYERS: readonly FuzzLayer[] = ['frame', 'message', 'tensor'];

const noOutcomes = (): Record<Outcome, number> => ({
  accepted: 0,
  refused: 0,
  closed: 0,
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
  return serverSubject(target, { timeoutMs, startTimeoutMs, signal });
}

/** Gives cases to a function, or to a server that it starts and stops. Failures are in the summary, not thrown. */
export async function runFuzz(target: FuzzTarget, options: RunOptions = {}): Promise<FuzzSummary> {
  const subject = subjectOf(target, options);
  const { durationMs = 60_000, shrinkMs = 5000, failuresDir, onFailure, signal } = options;
  checkDuration('durationMs', durationMs);
  if (shrinkMs !== 0) checkDuration('shrinkMs', shrinkMs);
  if (failuresDir !== undefined) checkText('failuresDir', failuresDir);
  if (onFailure !== undefined) checkFunction('onFailure', onFailure);
  const isServer = typeof target !== 'function';
  const layers = options.layers ?? (isServer ? undefined : DECODER_LAYERS);
  const generator = new Generator({ ...options, layers }, isServer);
  const { seed, start, end } = checkSeedOptions(options);

  const began = performance.now();
  const mutations = new Map<string, Mutation & { outcomes: Record<Outcome, number> }>();
  const [outcomes, failures] = [noOutcomes(), [] as FuzzFailure[]];
  let [cases, failed, index] = [0, 0, start];

  const investigate = async (found: Candidate, first: Observation): Promise<FuzzFailure> => {
    const deadline = Math.min(performance.now() + shrinkMs, began + durationMs);
    let seen = first;
    const stillFails = async (fuzzCase: FuzzCase): Promise<boolean> => {
      const again = await subject.observe(fuzzCase);
      if (again.outcome === first.outcome) seen = again;
      return again.outcome === first.outcome;
    };
    const repeats = await stillFails(found.fuzzCase);
    const smallest = await shrink(
      found,
      (choices) => generator.attempt(generator.mutatorAt(index), choices),
      stillFails,
      () => repeats && performance.now() < deadline && !signal?.aborted,
    );
    const file = failuresDir === undefined ? undefined : await saveFailure(failuresDir, smallest, seen);
    return { ...seen, case: smallest, index, repeats, file };
  };

  try {
    for (; index < end && performance.now() - began < durationMs; index++) {
      // A function that never waits would otherwise keep timers and signals from being seen.
      if (index % 64 === 0) await new Promise(setImmediate);
      throwIfAborted('fuzzing', signal);
      const choices = Choices.seeded(seed, index);
      const fuzzCase = generator.make(generator.mutatorAt(index), choices);
      const { name, layer, verdict, description } = fuzzCase;
      const earlier = failures.filter((failure) => failure.case.name === name);
      if (earlier.some(({ outcome }) => isFatal(outcome))) continue;
      const seen = await subject.observe(fuzzCase);
      const mutation = mutations.get(name) ?? { name, layer, verdict, description, outcomes: noOutcomes() };
      mutations.set(name, mutation);
      for (const counts of [outcomes, mutation.outcomes]) counts[seen.outcome]++;
      cases++;
      if (!isWrong(verdict, seen.outcome)) continue;
      failed++;
      if (earlier.some(({ outcome }) => outcome === seen.outcome)) continue;
      const failure = await investigate({ fuzzCase, choices: choices.taken }, seen);
      failures.push(failure);
      onFailure?.(failure);
    }
  } finally {
    await subject.stop();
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

/** Gives a saved failure to a target again. */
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
    return { ...seen, case: fuzzCase, failed: isWrong(fuzzCase.verdict, seen.outcome) };
  } finally {
    await subject.stop();
  }
}
