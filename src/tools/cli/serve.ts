import { VariableServer } from '../../services/paddle/variable-server.js';
import { command, UsageError } from './command.js';
import { countFlag, deviceFlag, maxBodySizeFlag, optionalSizeFlag, portFlag, textFlag } from './flags.js';
import { print, printError } from './output.js';
import { serverSecurity, serverSecurityFlags } from './security-flags.js';

/** Resolves at the first signal, so that a second one ends the process at once; or when a parent process goes. */
function askedToStop(): Promise<void> {
  const events = ['SIGINT', 'SIGTERM', 'SIGHUP', 'disconnect'];
  return new Promise((resolve) => {
    const stop = (): void => {
      for (const event of events) process.off(event, stop);
      resolve();
    };
    for (const event of events) process.on(event, stop);
    // The parent may have gone while this process was starting.
    if (process.send && !process.connected) stop();
  });
}

function parseHost(text = '127.0.0.1'): string {
  if (text === '') throw new UsageError('is empty; 0.0.0.0 means every interface');
  return text.replace(/^\[(.*)\]$/, '$1');
}

export const serve = command({
  name: 'serve',
  summary: 'Keep variables in memory for brpc clients to send and get',
  operands: [],
  flags: {
    port: portFlag(8000),
    host: { value: 'HOST', help: 'the interface to listen on (default 127.0.0.1)', parse: parseHost },
    listen: textFlag('ADDRESS', 'in place of those two: HOST:PORT, unix:PATH or shm://NAME'),
    device: deviceFlag('variables are kept'),
    'max-body-size': maxBodySizeFlag,
    'max-store-size': optionalSizeFlag('the most that clients may store (default half of the memory)'),
    'max-receiving-size': optionalSizeFlag(
      'the most that is half received, over all connections (default 1GiB)',
    ),
    'max-connections': countFlag('the most connections at once (default 10000)', 1, 2 ** 30),
    ...serverSecurityFlags,
  },
  notes: 'It prints "listening on HOST:PORT" when ready, logs refused calls to stderr, and stops on Ctrl-C.',
  async run(_, values) {
    const { port, host, listen, 'max-body-size': maxBodySize } = values;
    const server = new VariableServer({
      maxBodySize,
      maxStoreBytes: values['max-store-size'],
      maxReceivingBytes: values['max-receiving-size'],
      maxConnections: values['max-connections'],
      device: values.device,
      ...serverSecurity(values),
      onError(error) {
        // A peer must not be able to fill our memory with a log that nobody reads.
        if (!process.stderr.writableNeedDrain) printError(error.message);
      },
    });
    const { address } = await server.listen(listen === undefined ? { host, port } : { address: listen });
    const stopped = askedToStop();
    print(`listening on ${address}`);
    await stopped;
    await server.close();
  },
});
