import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { checkDevice, type Device } from '../../core/device/device.js';
import { TensorwireError } from '../../core/errors.js';
import { specText } from '../../core/tensor/print.js';
import { headingOf, variableBytes } from '../../core/tensor/variable.js';
import { printable } from '../../core/text.js';
import { openTensorFile } from '../../files/tensor-file.js';
import { VariableClient } from '../../services/paddle/variable-client.js';
import { StoreClient } from '../../services/store/client/client.js';
import type { ModelTensor } from '../../services/store/manifest.js';
import { protocolFlags } from './client-flags.js';
import { columns, command } from './command.js';
import { deviceFlag, portFlag } from './flags.js';
import { print, printError, rateText, sum, tensorsText } from './output.js';
import {
  asModel,
  asVariables,
  fileTrip,
  sampleVariables,
  tensorsTrip,
  type Leg,
  type Trip,
} from './round-trip.js';
import { clientSecurity, clientSecurityFlags } from './security-flags.js';

const LISTED = 6;
/** The server's pool holds a spare of each size only once a second push has replaced the first. */
const ROUNDS = 3;

/** Runs `action` against `tensorwire serve` in a second process, which ends when this one does. */
async function withServer(
  flags: readonly string[],
  action: (address: string, pid: number | undefined) => Promise<void>,
): Promise<void> {
  const server = fork(new URL('../../../bin/tensorwire.js', import.meta.url), ['serve', ...flags], {
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    execArgv: [],
  });
  const exited = once(server, 'exit');
  const complaints = text(server.stderr as Readable);
  try {
    for await (const line of createInterface(server.stdout as Readable)) {
      await action(line.replace('listening on ', ''), server.pid);
      return;
    }
    throw new TensorwireError(
      'CONNECTION',
      `the demo's server did not start: ${(await complaints).replace('tensorwire: ', '').trim()}`,
    );
  } finally {
    server.kill();
    await exited;
  }
}

/** What goes there and back. */
interface Cargo {
  readonly tensors: readonly { name: string; heading: string; byteLength: number }[];
  trip(client: StoreClient): Promise<Trip>;
  close?(): Promise<void>;
}

/** A file goes to the model store, and the demo's own tensors go as Fluid's variables. */
async function cargoOf(path: string | undefined, device: Device): Promise<Cargo> {
  if (path === undefined) {
    const sample = sampleVariables();
    return {
      tensors: Array.from(sample, ([name, each]) => ({
        name,
        heading: headingOf(each),
        byteLength: variableBytes(each),
      })),
      trip: (client) => tensorsTrip(asVariables(new VariableClient(client)), sample, device),
    };
  }
  const file = await openTensorFile(path, { onWarning: printError });
  const read = new Map<string, ModelTensor>();
  for (const entry of device === 'cpu' ? [] : file.entries) read.set(entry.name, await entry.read());
  return {
    tensors: file.entries.map((entry) => ({ ...entry, heading: specText(entry) })),
    trip: (client) =>
      device === 'cpu' ? fileTrip(client, file) : tensorsTrip(asModel(client), read, device),
    close: () => file.close(),
  };
}

function list({ tensors }: Cargo): void {
  const rows = tensors
    .slice(0, LISTED)
    .map(({ name, heading }): [string, string] => [printable(name, 60), heading]);
  if (tensors.length > LISTED) rows.push(['...', `and ${tensors.length - LISTED} more`]);
  if (rows.length > 0) print(columns(rows));
}

/** npm runs a script in the project's root, but its user's paths are relative to where they typed them. */
function returnToUser(): void {
  const { npm_lifecycle_event: script, INIT_CWD: typedIn } = process.env;
  if (script === 'start' && typedIn !== undefined) process.chdir(typedIn);
}

export const demo = command({
  name: 'demo',
  summary: 'Push tensors to a second process, fetch them back and compare',
  operands: ['[FILE_OR_FOLDER]'],
  flags: {
    port: portFlag(0),
    device: deviceFlag('both sides keep the tensors'),
    protocol: protocolFlags.protocol,
    ...clientSecurityFlags,
  },
  notes: `With no file it makes its own tensors: dense, LoD and SelectedRows.
The server gets --cert, --key and the credential, and the client verifies it as the other options say.`,
  examples: [['Send your own model to a second process and back.', 'demo model.safetensors']],
  async run([path], values) {
    returnToUser();
    const device = checkDevice(values.device);
    const security = clientSecurity(values);
    const shared = (['cert', 'key', 'credential', 'credential-file'] as const).flatMap((name) =>
      values[name] === undefined ? [] : [`--${name}=${values[name]}`],
    );
    const cargo = await cargoOf(path, device);
    const sizes = cargo.tensors.map(({ byteLength }) => byteLength);
    const what = tensorsText(sizes);
    const legText = ({ seconds, bytesCopied }: Leg): string =>
      `${rateText(sum(sizes), seconds).padStart(10)}, ${String(bytesCopied).padStart(7)} bytes copied`;
    await withServer([`--port=${values.port}`, `--device=${device}`, ...shared], async (address, pid) => {
      print(`${path === undefined ? 'sample' : printable(path)}: ${what}`);
      list(cargo);
      print(
        `server: process ${pid ?? '?'} on ${address}${device === 'cpu' ? '' : `, with tensors on ${device} at both ends`}`,
      );
      const client = new StoreClient(address, {
        device,
        protocol: values.protocol,
        // The demo is of a brpc connection.
        sharedMemory: false,
        ...security,
      });
      for (let round = 1; round <= ROUNDS; round++) {
        const { push, fetch } = await cargo.trip(client);
        print(`round ${round}: push ${legText(push)};  fetch ${legText(fetch)}`);
      }
      client.close();
    }).finally(() => cargo.close?.());
    print(`all ${what}, came back bit for bit in every round`);
    print(
      "Round 1 pays for fresh memory, which later rounds reuse. Copies are the client's, headers included.",
    );
  },
});
