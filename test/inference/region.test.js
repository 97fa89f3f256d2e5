// The client's system shared memory, against a server that uses a region as Triton does.
import assert from 'node:assert/strict';
import { closeSync, existsSync, openSync, readSync, writeSync } from 'node:fs';
import { loadProto, Server } from 'tensorwire/rpc';
import { failure } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { floats } from './models.js';
import { clientOf, inferencePair, test } from './support.js';

const service = loadProto(new URL('../../proto/inference.proto', import.meta.url)).service(
  'GRPCInferenceService',
);

/** Its model copies x to y, says that y has the size in its id, and with the id `never` does not answer. */
async function copier() {
  const files = new Map();
  const spanOf = ({ parameters }) => [
    files.get(parameters.get('shared_memory_region').stringParam),
    ...['offset', 'byte_size'].map((name) => Number(parameters.get(`shared_memory_${name}`).int64Param)),
  ];
  const vector = (name) => [{ name, datatype: 'FP32', shape: [-1] }];
  const server = new Server({ onError() {} }).addService(service, {
    ModelMetadata: () => ({ message: { inputs: vector('x'), outputs: vector('y') } }),
    SystemSharedMemoryRegister: ({ message: { name, key } }) => (
      files.set(name, openSync(`/dev/shm${key}`, 'r+')),
      { message: {} }
    ),
    SystemSharedMemoryUnregister: ({ message: { name } }) => (
      closeSync(files.get(name)),
      files.delete(name),
      { message: {} }
    ),
    ModelInfer({
      message: {
        inputs: [x],
        outputs: [y],
        id,
      },
      signal,
    }) {
      if (id === 'never')
        return new Promise((resolve) => signal.addEventListener('abort', () => resolve({ message: {} })));
      const [[fd, from, size], [, to]] = [spanOf(x), spanOf(y)];
      const bytes = Buffer.alloc(size);
      writeSync(fd, bytes, 0, readSync(fd, bytes, 0, size, from), to);
      return {
        message: {
          outputs: [{ name: 'y', datatype: 'FP32', shape: id ? [Number(id)] : x.shape }],
          rawOutputContents: [Buffer.alloc(0)],
        },
      };
    },
  });
  const client = clientOf(await listening(server));
  return { client, files, region: await client.createRegion(1024) };
}

test('tensors pass through a region, whose calls take turns', async () => {
  const { client, files, region } = await copier();
  assert.equal(existsSync(`/dev/shm/${region.name}`), false);
  const y = floats(0);
  const [first] = await Promise.all([
    client.infer('m', { x: floats(1, 2) }, { region }),
    client.infer('m', { x: floats(3) }, { region, into: { y } }),
  ]);
  assert.deepEqual([...first.outputs.get('y').data, ...y.data], [1, 2, 3]);
  await assert.rejects(
    client.infer('m', { x: floats(...Array(257).keys()) }, { region }),
    failure('LIMIT_EXCEEDED', /byteLength/),
  );
  await assert.rejects(
    client.infer('m', { x: y }, { region, id: '1000000' }),
    failure('BAD_VARIABLE', /960 bytes of the region/),
  );
  await region.close();
  assert.equal(files.size, 0);
  await assert.rejects(client.infer('m', { x: y }, { region }), failure('CLOSED', /was closed/));
});

test('a region takes no call after one that was given up', async () => {
  const { client, region } = await copier();
  await client.infer('m', { x: floats(1) }, { region });
  await assert.rejects(client.infer('m', { x: floats(1) }, { region, id: 'never', timeoutMs: 50 }));
  await assert.rejects(client.infer('m', { x: floats(1) }, { region }), failure('CLOSED', /given up/));
  await region.close();
});

test('our server takes no region', async () => {
  for (const protocol of ['h2:grpc', 'http']) {
    const { client } = await inferencePair({ protocol });
    await assert.rejects(client.createRegion(64), failure('REMOTE', /regions of shared memory/));
  }
});

test.run();
