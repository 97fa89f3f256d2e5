// The API that the README shows, with every option at its default, but kept on TCP unless --shm is given.
import { Tensor } from 'tensorwire';
import { VariableClient, VariableServer } from 'tensorwire/paddle';
import { drive } from './drive.js';

await drive({
  serve: async ({ device }) => (await new VariableServer({ device }).listen()).address,
  connect(address, values, { shm = false }) {
    const client = new VariableClient(address, { sharedMemory: shm });
    const tensor = values && Tensor.wrap(values);
    return {
      push: tensor ? () => client.send('w', tensor) : () => client.notify('w'),
      fetch: async () => (await client.get('w')).bytes,
      close: () => client.close(),
    };
  },
});
