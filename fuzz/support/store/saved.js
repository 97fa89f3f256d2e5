// An input as the `tensorwire.json` of a saved version, whose other files are sound.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { memoryStats } from 'tensorwire';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { checkError, settled, unlessRefused } from '../checks.js';
import { modelTensors } from '../conversations.js';
import { scratchPath } from '../files.js';
import { CLIENT_OPTIONS, released, SERVER_OPTIONS, SERVER_PATH } from '../live.js';

const FOLDER = scratchPath('store');
const RECORD = join(FOLDER, 'm/1/tensorwire.json');

async function withStore(action) {
  const server = await StoreServer.open(FOLDER, { ...SERVER_OPTIONS, onError: checkError });
  const { address } = await server.listen({ address: `unix:${SERVER_PATH}` });
  const client = new StoreClient(address, CLIENT_OPTIONS);
  await action(client).finally(() => (client.close(), server.close({ graceMs: 0 })));
  assert.equal(server.storedBytes, 0, 'a closed store still counts bytes');
}

let saved;
const save = () =>
  (saved ??= withStore((client) =>
    client.push('m', modelTensors(), { metadata: { k: 'v' }, checksum: true }),
  ).then(() => readFileSync(RECORD)));

/** Few changes of bytes leave JSON, so each value of the record is replaced in a seed of its own. */
function spoilings(text) {
  const ODD = [null, -1, 'a', [], {}, 2 ** 53, '../m.tensor'];
  const spoiled = (place, odd) => {
    let at = 0;
    return JSON.stringify(JSON.parse(text), (_, value) => (at++ === place ? odd : value));
  };
  const seeds = [];
  for (let place = 0; spoiled(place, null) !== spoiled(-1); place++)
    seeds.push(spoiled(place, null), spoiled(place, ODD[place % ODD.length]));
  return seeds;
}

export const savedRecord = {
  live: true,
  seeds: async () => [await save(), ...spoilings(await save())],
  async check(input) {
    await save();
    const { liveBlocks } = memoryStats();
    writeFileSync(RECORD, input);
    const serves = async (client) => {
      const { tensors } = await client
        .pull('m')
        .catch((error) => assert.fail(`it cannot be pulled: ${error}`));
      settled(tensors);
    };
    await unlessRefused(() => withStore(serves));
    await released(liveBlocks);
  },
};
