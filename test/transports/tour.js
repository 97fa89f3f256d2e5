// Usage: tour.js CA CERT KEY. Does what users do where there is no addon, with nothing but the package, and prints a
// line for each step. It is copied into a project and run there by Bun and Deno, and here by Node under --no-addons.
import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Tensor } from 'tensorwire';
import { InferenceClient, InferenceServer } from 'tensorwire/inference';
import { Channel, loadProto, Server, socketBackend } from 'tensorwire/rpc';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { connect, listen, prefetch, processSource, workerSource } from 'tensorwire/transfer';

const [ca, cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const folder = mkdtempSync(join(tmpdir(), 'tensorwire-'));
const fileOf = (name, text) => (writeFileSync(join(folder, name), text), join(folder, name));
const w = Tensor.wrap(Float32Array.from({ length: 700_001 }, (_, index) => index));

const PROTO = `syntax = "proto3";
  import "tensorwire.proto";
  message Listed { repeated tensorwire.TensorInfo tensors = 1; optional bytes attachment = 536870911; }
  message Note { int32 number = 1; }
  service Tour {
    rpc Echo(Listed) returns (Listed);
    rpc Count(Note) returns (stream Note);
  }`;
const Tour = loadProto(fileOf('tour.proto', PROTO)).service('Tour');
const tourServer = (options) =>
  new Server(options).addService(Tour, {
    Echo: ({ tensors }) => ({ message: {}, tensors }),
    async *Count({ message }) {
      for (let number = 0; number < message.number; number++) yield { message: { number } };
    },
  });

async function step(name, body) {
  try {
    await body();
    console.log(`ok ${name}`);
  } catch (error) {
    console.log(`FAILED ${name}: ${error.message}`);
    process.exitCode = 1;
  }
}

async function calls(address, options) {
  const channel = new Channel(address, { timeoutMs: 20_000, maxRetries: 0, ...options });
  try {
    const { Echo, Count } = channel.client(Tour);
    for (const tensor of [w, Tensor.wrap(Int32Array.of(7)), w])
      assert.ok((await Echo({}, { tensors: { tensor } })).tensors.get('tensor').equals(tensor));
    if (options.protocol === 'http') return;
    let count = 0;
    for await (const { message } of Count({ number: 100 })) assert.equal(message.number, count++);
    assert.equal(count, 100);
  } finally {
    channel.close();
  }
}

console.log(`${socketBackend().name}: ${socketBackend().reason}`);

const server = tourServer({ tls: { cert, key }, requireTls: false });
const { address } = await server.listen();
const local = tourServer();
const path = (await local.listen({ address: `unix:${join(folder, 'socket')}` })).address;
for (const protocol of ['baidu_std', 'http', 'h2:grpc']) {
  await step(`${protocol} over TCP`, () => calls(address, { protocol }));
  await step(`${protocol} over TLS`, () => calls(address, { protocol, tls: { ca } }));
  await step(`${protocol} over a Unix socket`, () => calls(path, { protocol }));
}
await step('the health page', async () => {
  assert.equal((await (await fetch(`http://${address}/health`)).text()).trim(), 'OK');
});
await step('an unknown authority is refused', () =>
  assert.rejects(calls(address, { tls: true }), { code: 'CONNECTION', field: 'tls' }),
);
await step('mutual TLS admits only a client that has a certificate', async () => {
  const strict = tourServer({ tls: { ca, cert, key, requestCert: true }, onError() {} });
  const target = (await strict.listen()).address;
  try {
    await calls(target, { tls: { ca, cert, key } });
    await assert.rejects(calls(target, { tls: { ca } }), { code: 'CONNECTION' });
  } finally {
    await strict.close();
  }
});
await Promise.all([server.close(), local.close()]);
await step('a closed port refuses', () =>
  assert.rejects(calls(address, {}), { code: 'CONNECTION', value: 'ECONNREFUSED', rpcCode: 111 }),
);
await step('shared memory says why not', () =>
  assert.rejects(tourServer().listen({ address: 'shm://tour' }), { code: 'UNSUPPORTED' }),
);

await step('the store, and its folder', async () => {
  const dir = join(folder, 'store');
  for (const pushes of [true, false]) {
    const store = await StoreServer.open(dir);
    const client = new StoreClient((await store.listen()).address);
    try {
      await assert.rejects(StoreServer.open(dir), /another store is using it/);
      if (pushes) await client.push('model', { w });
      assert.ok((await client.pull('model')).tensors.get('w').equals(w));
    } finally {
      client.close();
      await store.close();
    }
  }
});

await step('inference', async () => {
  const vector = { dtype: 'float32', shape: [-1] };
  const model = { inputs: { w: vector }, outputs: { w: vector }, run: (inputs) => inputs };
  const models = new InferenceServer().addModel('same', model);
  const client = new InferenceClient((await models.listen()).address);
  try {
    assert.ok((await client.infer('same', { w })).outputs.get('w').equals(w));
  } finally {
    client.close();
    await models.close();
  }
});

await step('a pipe', async () => {
  const listener = await listen();
  const near = connect(listener.address);
  const [, far] = await Promise.all([
    near.write({ metadata: 'w', tensors: [w] }),
    listener.accept().then(async (pipe) => ({ pipe, message: await pipe.receive() })),
  ]);
  listener.close();
  await Promise.all([near.close(), far.pipe.close()]);
  assert.ok(far.message.tensors[0].equals(w));
});

const source = fileOf('source.mjs', 'export default (_, data) => [data];');
for (const [name, sourceOf] of Object.entries({ worker: workerSource, process: processSource })) {
  await step(`prefetching from a ${name}`, async () => {
    const [items, found] = [prefetch([sourceOf(source, w)]), []];
    try {
      for await (const item of items) found.push(item.equals(w));
    } finally {
      await items.terminate();
    }
    assert.deepEqual(found, [true]);
  });
}

rmSync(folder, { recursive: true });
console.log('done');
