// Many variables at once, with enough in flight to keep the connection busy and no more in memory than that.
import { asError, inContext, limitError } from '../base/errors.js';
import { show } from '../base/text.js';
import { checkPaddleReads } from '../tensor/paddle-dtype.js';
import type { TensorEntry } from '../files/entry.js';
import type { Variable } from '../tensor/variable.js';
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

/** Reads and sends a file's tensors, so that the file can be larger than memory. */
export function sendEntries(client: VariableClient, entries: readonly TensorEntry[]): Promise<void> {
  return windowed(
    entries,
    ({ byteLength }) => byteLength,
    async (entry) => {
      const variable = await entry.read();
      // The call holds the memory for as long as it needs it.
      const sent = forVariable(entry.name, () => client.send(entry.name, variable));
      variable.dispose();
      await sent;
    },
  );
}

/** The variables, in the order asked for. */
export async function getAll(
  client: VariableClient,
  names: readonly string[],
): Promise<Map<string, Variable>> {
  const found = new Map<string, Variable | undefined>(names.map((name) => [name, undefined]));
  try {
    await windowed(
      [...found.keys()],
      () => 0,
      async (name) => {
        found.set(name, await forVariable(name, () => client.get(name)));
      },
    );
    return found as Map<string, Variable>;
  } catch (thrown) {
    for (const variable of found.values()) variable?.dispose();
    throw thrown;
  }
}
