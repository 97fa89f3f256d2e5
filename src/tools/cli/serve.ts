import { VariableServer } from '../../services/paddle/variable-server.js';
import { StoreServer, type StoreServerOptions } from '../../services/store/server/server.js';
import { command, UsageError } from './command.js';
import {
  countFlag,
  deviceFlag,
  listFlag,
  maxBodySizeFlag,
  optionalSizeFlag,
  pathFlag,
  portFlag,
  textFlag,
} from './flags.js';
import { print, printError } from './output.js';
import { rdmaFlags, rdmaFrom } from './rdma-flags.js';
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
  summary: 'Run a model store, which clients send models to and get them from',
  operands: [],
  flags: {
    port: portFlag(8000),
    host: { value: 'HOST', help: 'the interface to listen on (default 127.0.0.1)', parse: parseHost },
    listen: textFlag(
      'ADDRESS',
      'listen on HOST:PORT, unix:PATH or shm://NAME, in place of --host and --port',
    ),
    dir: {
      ...pathFlag('save each version in this folder as safetensors, and load its models on starting'),
      value: 'FOLDER',
    },
    keep: countFlag('how many versions of each model are kept (default 1)', 1, 2 ** 30),
    device: deviceFlag('tensors are kept'),
    'max-body-size': maxBodySizeFlag,
    'max-store-size': optionalSizeFlag('how many bytes clients may store (default half of the memory)'),
    'max-receiving-size': optionalSizeFlag(
      'the memory for partly received calls, over all connections (default 1GiB)',
    ),
    'max-connections': countFlag('how many connections may be open at once (default 10000)', 1, 2 ** 30),
    'allow-origin': listFlag(
      'ORIGIN',
      'accept calls from web pages of this origin, as in https://app.example; can be repeated',
    ),
    'allow-host': listFlag(
      'NAME',
      'accept HTTP requests that have this name in their Host header; can be repeated',
    ),
    ...serverSecurityFlags,
    ...rdmaFlags,
  },
  notes: 'It prints "listening on HOST:PORT" when ready, logs refused calls to stderr, and stops on Ctrl-C.',
  examples: [['Run a store that saves its models in a folder.', 'serve --port 8000 --dir models']],
  async run(_, values) {
    const { port, host, listen, dir, keep, 'max-body-size': maxBodySize } = values;
    const options: StoreServerOptions = {
      maxBodySize,
      keep,
      maxStoreBytes: values['max-store-size'],
      maxReceivingBytes: values['max-receiving-size'],
      maxConnections: values['max-connections'],
      device: values.device,
      allowedOrigins: values['allow-origin'],
      allowedHosts: values['allow-host'],
      ...serverSecurity(values),
      rdma: rdmaFrom(values),
      onError(error) {
        // A peer must not be able to fill our memory with a log that nobody reads.
        if (!process.stderr.writableNeedDrain) printError(error.message);
      },
    };
    const server = dir === undefined ? new StoreServer(options) : await StoreServer.open(dir, options);
    server.addService(new VariableServer({ store: server }));
    const { address } = await server.listen(listen === undefined ? { host, port } : { address: listen });
    const stopped = askedToStop();
    print(`listening on ${address}`);
    await stopped;
    await server.close();
  },
});
