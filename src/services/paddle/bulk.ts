// Many variables at once, with enough in flight to keep the connection busy and no more in memory than that.
import { asError, inContext, limitError, type TensorwireError } from '../../core/errors.js';
import { checkPaddleReads } from '../../core/tensor/paddle-dtype.js';
import type { Variable } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import type { TensorEntry } from '../../files/entry.js';
import { missedServers, noServerAnswered, type Failures } from './server-failures.js';
import type { VariableClient } from './variable-client.js';

const WINDOW_BYTES = 64 * 1024 * 1024;
const WINDOW_CALLS = 32;

/** Names the variable in whatever `action` throws. */
export async function forVariable<T>(name: string, action: () => T | Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (thrown) {
    const error = asError(thrown);
    throw error.message.includes(`variable ${show(name)}`)
      ? error
      : inContext(`variable ${show(name)}`, error);
  }
}

/** Runs `task` for each item, within the window. After a failure it starts no more, and throws once all have ended. */
export async function windowed<T>(
  items: Iterable<T>,
  bytesOf: (item: T) => number,
  task: (item: T) => Promise<void>,
): Promise<void> {
  const running = new Set<Promise<void>>();
  const failures: unknown[] = [];
  let bytes = 0;
  for (const item of items) {
    const size = bytesOf(item);
    while (running.size >= WINDOW_CALLS || (running.size > 0 && bytes + size > WINDOW_BYTES))
      await Promise.race(running);
    if (failures.length > 0) break;
    bytes += size;
    const run = task(item)
      .catch((thrown: unknown) => void failures.push(thrown))
      .then(() => {
        bytes -= size;
        running.delete(run);
      });
    running.add(run);
  }
  await Promise.all(running);
  if (failures.length > 0) throw failures[0];
}

/** Refuses a file that is sure to fail part-way, before any of it has been read or sent. */
export async function checkSendable(
  entries: readonly TensorEntry[],
  maxBodySize: number,
  anyDtype: boolean,
): Promise<void> {
  for (const { name, dtype, byteLength } of entries) {
    await forVariable(name, () => {
      if (!anyDtype) checkPaddleReads(dtype);
      if (byteLength > maxBodySize) throw limitError('its size', byteLength, maxBodySize, 'maxBodySize');
    });
  }
}

/** A server's address, or undefined for the one that the client chooses. */
type Address = string | undefined;

/** Each of the client's servers once. With none listed, a call that the client routes says why. */
export async function everyServer(client: VariableClient): Promise<Address[]> {
  const addresses = new Set((await client.servers()).map(({ address }) => address));
  return addresses.size > 0 ? [...addresses] : [undefined];
}

/**
 * Reads a file's tensors and sends each to all of `servers`, so that the file can be larger than memory. A server that
 * fails gets no more, the others get everything, and the error names those that were missed, `leftOut` among them.
 */
export async function sendEntries(
  client: VariableClient,
  entries: readonly TensorEntry[],
  servers: readonly Address[],
  leftOut: Failures,
): Promise<void> {
  const live = new Set(servers);
  // With no server at all, the call's own error says why.
  const failures = new Map(live.has(undefined) ? [] : leftOut);
  const sendTo = (server: Address, name: string, variable: Variable): Promise<void> =>
    forVariable(name, () => client.send(name, variable, { server })).catch((thrown: unknown) => {
      if (live.delete(server)) failures.set(server ?? '', asError(thrown));
    });
  await windowed(
    entries,
    ({ byteLength }) => byteLength,
    async (entry) => {
      if (live.size === 0) return;
      const variable = await entry.read();
      // The calls hold the memory for as long as they need it.
      const sent = Array.from(live, (server) => sendTo(server, entry.name, variable));
      variable.dispose();
      await Promise.all(sent);
    },
  );
  if (failures.size > 0) throw missedServers(live.size, failures);
}

/** All the variables from the first of `servers` that gives them all, since two servers may hold different versions. */
export async function getFromOne(
  client: VariableClient,
  names: readonly string[],
  servers: readonly Address[],
): Promise<{ server: Address; variables: Map<string, Variable> }> {
  const failures = new Map<string, TensorwireError>();
  for (const server of servers) {
    try {
      return { server, variables: await getAll(client, names, server) };
    } catch (thrown) {
      failures.set(server ?? '', asError(thrown));
    }
  }
  throw noServerAnswered(failures);
}

/** The variables, in the order asked for. */
export async function getAll(
  client: VariableClient,
  names: readonly string[],
  server?: Address,
): Promise<Map<string, Variable>> {
  const found = new Map<string, Variable | undefined>(names.map((name) => [name, undefined]));
  try {
    await windowed(
      [...found.keys()],
      () => 0,
      async (name) => {
        found.set(name, await forVariable(name, () => client.get(name, { server })));
      },
    );
    return found as Map<string, Variable>;
  } catch (thrown) {
    for (const variable of found.values()) variable?.dispose();
    throw thrown;
  }
}
