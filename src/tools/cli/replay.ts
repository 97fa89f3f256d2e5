import { TensorwireError } from '../../core/errors.js';
import type { Protocol } from '../../protocol/protocols.js';
import { Channel } from '../../rpc/client/channel.js';
import { readCapture } from '../capture/read-capture.js';
import { filesIn, replayedCalls } from '../load/replay.js';
import { runCalls } from '../load/tally.js';
import { ADDRESS_NOTE, channelFlags, clientFrom, sentOnce } from './client-flags.js';
import { command, ReportedFailure } from './command.js';
import { countFlag } from './flags.js';
import { jsonSummaryFlag, MAX_CONCURRENCY, printTally, qpsFlag } from './load-report.js';
import { printError } from './output.js';

export const replay = command({
  name: 'replay',
  summary: 'Send the calls in a capture or a dump to a server',
  operands: ['ADDRESS', 'FILE...'],
  flags: {
    concurrency: countFlag('calls in flight (default 1, which keeps their order)', 1, MAX_CONCURRENCY),
    qps: qpsFlag,
    json: jsonSummaryFlag,
    ...channelFlags,
  },
  notes: `${ADDRESS_NOTE}
FILE is anything that decode reads, or a folder of dumps. Each call is sent once, over the protocol that it was
captured in and without its captured credential.
The exit code is 1 if any call failed or was skipped.`,
  examples: [['Send the captured calls again, in their order.', 'replay 127.0.0.1:8000 calls.pcap']],
  async run([address = '', ...paths], values) {
    const { concurrency = 1, qps = Infinity, compression, checksum } = values;
    const channels = new Map<Protocol, Channel>();
    const channelFor = (protocol: Protocol): Channel => {
      const channel =
        channels.get(protocol) ??
        clientFrom({ ...values, protocol }, (options) => new Channel(address, sentOnce(options)));
      channels.set(protocol, channel);
      return channel;
    };
    // A mistake in the flags shows before any file is read.
    channelFor('baidu_std');
    const findings = readCapture(filesIn(paths), { maxBodySize: values['max-body-size'] });
    let faults = 0;
    const calls = replayedCalls(
      findings,
      channelFor,
      { ...(compression && { compression }), ...(checksum && { checksum }) },
      (problem) => {
        printError(problem.type === 'note' ? problem.text : problem.error.message);
        faults += Number(problem.type === 'fault');
      },
    );
    const tally = await runCalls(calls, { concurrency, qps, durationMs: Infinity }).finally(() => {
      for (const channel of channels.values()) channel.close();
    });
    if (tally.calls + faults === 0) throw new TensorwireError('NOT_FOUND', 'there are no calls to replay');
    printTally(tally, values.json);
    if (tally.failed + faults > 0) throw new ReportedFailure();
  },
});
