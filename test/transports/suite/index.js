// What a program sees over any transport. A transport joins with one file in the folder above.
import { test } from '../../support/harness.js';
import { calls } from './calls.js';
import { limits } from './limits.js';
import { ownership } from './ownership.js';
import { pipes } from './pipes.js';
import { retries } from './retries.js';
import { streams } from './streams.js';

/** `optionsFor` gives the options of a new server and of its client. `check` registers a test, or skips it. */
export function runSuite(optionsFor, check = test) {
  for (const register of [calls, streams, pipes, retries, limits, ownership]) register(check, optionsFor);
  test.run();
}
