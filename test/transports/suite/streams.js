// Streams that are read, and streams that wait.
import assert from 'node:assert/strict';
import { memoryStats } from 'tensorwire';
import { kept, until } from '../../support/harness.js';
import { gate, matrixPair } from '../../support/rpc.js';
import { floats, pattern } from '../../support/samples.js';

const MiB = 1 << 20;
const CHUNK = pattern(MiB);

async function writeAll(stream) {
  for (let count = 0; count < 4; count++) await stream.write(CHUNK);
  await stream.close();
}

async function countWhole(stream) {
  let count = 0;
  for await (const message of stream) {
    count += Number(message.equals(CHUNK));
    message.dispose();
  }
  return count;
}

export function streams(check, optionsFor) {
  check('a stream echoes, and closes in order', async () => {
    const [stream] = (await (await matrixPair(...optionsFor())).Act({}, { streams: 1 })).streams;
    const tensor = floats(20 << 20);
    const [, back] = await Promise.all([stream.writeTensor('w', tensor), stream.readTensor()]);
    assert.ok(kept(back.tensor).equals(tensor));
    await stream.close();
  });

  check('forty full streams, read one after another at either end, hold up no call', async () => {
    for (const serverWrites of [true, false]) {
      const [[server, client], accepted] = [optionsFor(), gate()];
      const Act = () => ({ message: {}, onStream: (...streams) => (accepted.open(streams), gate()) });
      const pair = await matrixPair({ ...server, handlers: { Act } }, client);
      const ends = [(await pair.Act({}, { streams: 40 })).streams, await accepted];
      const [readers, writers] = serverWrites ? ends : ends.reverse();
      const written = Promise.all(writers.map(writeAll));
      await until(() => memoryStats().liveBytes >= 79 * MiB);
      await pair.Echo({});
      for (const stream of readers.reverse()) assert.equal(await countWhole(stream), 4);
      await written;
    }
  });
}
