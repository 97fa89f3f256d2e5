import { disposePayload } from '../../schema/payload/raw.js';
import { runCalls } from '../load/tally.js';
import { ADDRESS_NOTE } from './client-flags.js';
import { command, ReportedFailure, UsageError } from './command.js';
import { countFlag, durationFlag } from './flags.js';
import { jsonSummaryFlag, MAX_CONCURRENCY, printTally, qpsFlag } from './load-report.js';
import { prepareCall, requestFlags } from './request-flags.js';

export const press = command({
  name: 'press',
  summary: 'Load-test one method, and report latency percentiles',
  operands: ['ADDRESS', 'SERVICE.METHOD'],
  flags: {
    count: countFlag('stop after this many calls', 1, Number.MAX_SAFE_INTEGER),
    duration: durationFlag('stop after this long, as in 30s (default 10s, unless there is a --count)'),
    concurrency: countFlag('calls in flight (default 8)', 1, MAX_CONCURRENCY),
    qps: qpsFlag,
    json: jsonSummaryFlag,
    ...requestFlags,
    data: {
      ...requestFlags.data,
      help: 'the requests, which are sent in turn, or @FILE, or @- for standard input (default {})',
    },
  },
  notes: `${ADDRESS_NOTE}\nRequests follow one another, as in a file for brpc's rpc_press, or are in an array.\nA streaming call sends them all, and lasts until its last reply.\nCtrl-C ends it early, with a summary. The exit code is 1 if any call failed.`,
  examples: [
    [
      'Make 100 calls a second for 30 seconds.',
      'press 127.0.0.1:8000 example.EchoService.Echo --proto echo.proto -d @requests.json --qps 100 --duration 30s',
    ],
  ],
  async run([address = '', fullMethod = ''], values) {
    const {
      count = Infinity,
      duration: durationMs = count < Infinity ? Infinity : 10_000,
      concurrency = 8,
      qps = Infinity,
    } = values;
    if (count === Infinity && durationMs === Infinity)
      throw new UsageError('--duration is 0, which needs a --count to bound the load');
    const { channel, method, send, stream } = await prepareCall(address, fullMethod, values, true);
    const once = async (): Promise<void> => {
      if (method.responseStream) for await (const reply of stream()) disposePayload(reply);
      else disposePayload(await send());
    };
    let left = count;
    process.once('SIGINT', () => (left = 0));
    function* calls(): Generator<() => Promise<void>> {
      while (left-- > 0) yield once;
    }
    const tally = await runCalls(calls(), { concurrency, qps, durationMs }).finally(
      channel.close.bind(channel),
    );
    printTally(tally, values.json);
    if (tally.failed > 0) throw new ReportedFailure();
  },
});
