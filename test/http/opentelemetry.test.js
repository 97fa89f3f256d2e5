import assert from 'node:assert/strict';
import { test } from '../support/harness.js';
import { run } from '../support/processes.js';

const EXPECTED = `HELLO
WORLD
CLIENT words.Front/Shout
  SERVER words.Front/Shout over h2:grpc
    CLIENT words.Back/Upper
      SERVER words.Back/Upper over baidu_std
    CLIENT words.Back/Upper
      SERVER words.Back/Upper over http
6 spans in 1 trace
`;

test('the OpenTelemetry example makes one trace over three protocols, with the right parents', async () => {
  const { code, stdout, stderr } = await run(process.execPath, ['examples/opentelemetry/trace.js']);
  assert.deepEqual([code, stderr, stdout], [0, '', EXPECTED]);
});

test.run();
