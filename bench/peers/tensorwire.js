// The API that the README shows, with every option at its default, but kept on TCP unless --shm is given.
// --lend sets lendPages. With --forget a fetch goes to new memory that is never disposed of. --model=FILE sends the
// bytes as that file's tensors, all at once.
import assert from 'node:assert/strict';
import { memoryStats, Tensor } from 'tensorwire';
import { VariableClient, VariableServer } from 'tensorwire/paddle';
import { sizesOf } from '../measure.js';
import { drive } from './drive.js';

const maxBodySize = 512 << 20;

function split(values, sizes) {
  let end = 0;
  return sizes.map((size, index) => [`w${index}`, Tensor.wrap(values.subarray(end, (end += size)))]);
}

await drive({
  serve: async ({ device }) => (await new VariableServer({ device, maxBodySize }).listen()).address,
  async connect(address, values, { shm = false, lend = false, forget, model }) {
    const client = new VariableClient(address, { sharedMemory: shm, lendPages: lend, maxBodySize });
    const close = () => {
      assert.equal(memoryStats().sharedBytes > 0, shm, 'the calls took another transport');
      client.close();
    };
    if (values === undefined) return { push: () => client.notify('w'), close };
    if (model) {
      const parts = split(values, await sizesOf(model));
      return {
        push: () => Promise.all(parts.map(([name, part]) => client.send(name, part))),
        contents: async () =>
          Buffer.concat(await Promise.all(parts.map(async ([name]) => (await client.get(name)).bytes))),
        close,
      };
    }
    const tensor = Tensor.wrap(values);
    let fetched;
    return {
      push: () => client.send('w', tensor),
      async fetch() {
        const next = await client.get('w');
        if (!forget) fetched?.dispose();
        fetched = next;
      },
      contents: async (role) => (role === 'fetch' ? fetched : await client.get('w')).bytes,
      close,
    };
  },
});
