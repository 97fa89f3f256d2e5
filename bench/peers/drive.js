// The steps that every JavaScript peer takes. test/interop/brpc/fluid_client.cc takes the same ones for brpc.
import { randomFillSync } from 'node:crypto';
import { parseArgs } from 'node:util';

async function pushFor(push, inFlight, seconds) {
  const start = performance.now();
  const end = start + seconds * 1000;
  let calls = 0;
  const lane = async () => {
    for (; performance.now() < end; calls++) await push();
  };
  await Promise.all(Array.from({ length: inFlight }, lane));
  return calls / ((performance.now() - start) / 1000);
}

/**
 * Runs the command line `[--NAME=VALUE]... serve` or `bench ADDRESS BYTES IN_FLIGHT SECONDS`.
 * `serve()` gives an address. `connect(address, values)` gives `{ push, fetch, close }`; no values means an empty call.
 */
export async function drive({ serve, connect }) {
  const { values: flags, positionals } = parseArgs({ strict: false });
  const [role, address, ...numbers] = positionals;
  if (role === 'serve') {
    console.log(`listening on ${await serve(flags)}`);
    return;
  }
  const [bytes, inFlight, seconds] = numbers.map(Number);
  const values = new Float32Array(bytes / 4);
  const client = connect(address, bytes > 0 ? values : undefined, flags);
  randomFillSync(values);
  await pushFor(client.push, inFlight, seconds / 2);
  // New contents, so that only a timed push can have left what the check below expects.
  randomFillSync(values);
  const rate = await pushFor(client.push, inFlight, seconds);
  if (bytes > 0 && !Buffer.from(values.buffer).equals(await client.fetch()))
    throw new Error('other bytes came back');
  client.close();
  console.log(rate);
}
