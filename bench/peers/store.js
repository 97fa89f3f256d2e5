// The model store with every option at its default, but kept on TCP. The bytes go as the tensors of --model=FILE.
import { Tensor } from 'tensorwire';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { sizesOf } from '../measure.js';
import { drive } from './drive.js';

await drive({
  serve: async (host) => (await new StoreServer().listen({ host })).address,
  async connect(address, values, { model }) {
    const client = new StoreClient(address, { sharedMemory: false });
    let end = 0;
    const sizes = await sizesOf(model);
    const tensors = sizes.map((size, index) => [
      `w${index}`,
      Tensor.wrap(values.subarray(end, (end += size))),
    ]);
    let fetched = new Map();
    async function fetch() {
      const next = await client.pull('model');
      for (const tensor of fetched.values()) tensor.dispose();
      fetched = next.tensors;
    }
    return {
      push: () => client.push('model', tensors),
      fetch,
      async contents(role) {
        if (role === 'push') await fetch();
        return Buffer.concat(Array.from(fetched.values(), ({ bytes }) => bytes));
      },
      close: () => client.close(),
    };
  },
});
