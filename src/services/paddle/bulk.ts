// Many variables at once, with enough in flight to keep the connection busy and no more in memory than that.
import { asError, inContext, limitError, type TensorwireError } from '../../core/errors.js';
import { checkPaddleReads } from '../../core/tensor/paddle-dtype.js';
import type { Variable } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import type { TensorEntry } from '../../files/entry.js';
import type { Failures } from '../../rpc/client/server-failures.js';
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

/**
 * Reads a file's tensors and sends each to all of `servers`, so that the file can be larger than memory. A server that
 * fails gets no more, and the others get everything. Returns the failures.
 */
export async function sendEntries(
  client: VariableClient,
  entries: readonly TensorEntry[],
  servers: readonly string[],
  onSent: (byteLength: number) => void,
): Promise<Failures> {
  const live = new Set(servers);
  const failures = new Map<string, TensorwireError>();
  const sendTo = (server: string, name: string, variable: Variable): Promise<void> =>
    forVariable(name, () => client.send(name, variable, { server })).catch((thrown: unknown) => {
      if (live.delete(server)) failures.set(server, asError(thrown));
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
      onSent(entry.byteLength);
    },
  );
  return failures;
}

/** The variables, in the order asked for. */
export async function getAll(
  client: VariableClient,
  names: readonly string[],
  server: string | undefined,
  onFetched: (variable: Variable) => void,
): Promise<Map<string, Variable>> {
  const found = new Map<string, Variable | undefined>(names.map((name) => [name, undefined]));
  try {
    await windowed(
      [...found.keys()],
      () => 0,
      async (name) => {
        const variable = await forVariable(name, () => client.get(name, { server }));
        found.set(name, variable);
        onFetched(variable);
      },
    );
    return found as Map<string, Variable>;
  } catch (thrown) {
    for (const variable of found.values()) variable?.dispose();
    throw thrown;
  }
}
