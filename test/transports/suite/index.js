// What a program sees over any protocol and transport. Each joins with one file in the folder above.
import { test } from '../../support/harness.js';
import { calls } from './calls.js';
import { limits } from './limits.js';
import { ownership } from './ownership.js';
import { pipes } from './pipes.js';
import { retries } from './retries.js';
import { streaming } from './streaming.js';
import { streams } from './streams.js';

const UNARY = [calls, retries, limits, ownership];

/** Only baidu_std has streams of bytes, and plain HTTP has no streaming methods. */
function partsFor(protocol) {
  if (protocol === 'baidu_std') return [...UNARY, streaming, streams, pipes];
  return protocol === 'h2:grpc' ? [...UNARY, streaming] : UNARY;
}

/** `optionsFor` gives the options of a new server and of its client. `check` registers a test, or skips it. */
export function runSuite(optionsFor, check = test, protocol = 'baidu_std') {
  const withProtocol = () => {
    const [server, client] = optionsFor();
    return [server, { ...client, protocol }];
  };
  for (const register of partsFor(protocol)) register(check, withProtocol, protocol);
  test.run();
}
