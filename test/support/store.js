// Model stores on loopback, each closed when the current test ends.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { Tensor } from 'tensorwire';
import { Channel, loadProto } from 'tensorwire/rpc';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { root } from '../../scripts/tools.js';
import { defer, kept } from './harness.js';

export const [KiB, MiB] = [1 << 10, 1 << 20];
export const STORE = loadProto(join(root, 'proto/tensorwire_store.proto')).service('TensorStore');

export const filled = (size, value) => Tensor.wrap(new Uint8Array(size).fill(value));
export const random = (size) => Tensor.wrap(new Uint8Array(randomBytes(size)));

export function storeClient(target, options) {
  const client = new StoreClient(target, options);
  defer(() => client.close());
  return client;
}

export async function storePair({ dir, listen, ...options } = {}, clientOptions) {
  const server = dir ? await StoreServer.open(dir, options) : new StoreServer(options);
  defer(() => server.close({ graceMs: 0 }));
  const { address } = await server.listen(listen);
  return { server, address, client: storeClient(address, clientOptions) };
}

/** Pulls a model whose tensors are disposed of when the test ends. */
export async function pulled(client, model, options) {
  const result = await client.pull(model, options);
  for (const tensor of result.tensors.values()) kept(tensor);
  return result;
}

export async function assertHolds(client, model, expected, options) {
  const result = await client.pull(model, options);
  const differing = [...result.tensors].filter(([name, tensor]) => !tensor.equals(expected[name]));
  for (const tensor of result.tensors.values()) tensor.dispose();
  assert.deepEqual([...result.tensors.keys()], Object.keys(expected));
  assert.deepEqual(
    differing.map(([name]) => name),
    [],
  );
  return result;
}

/** The service's own calls, as any brpc client makes them, all under one lease. */
export function rawLease(address, options) {
  const channel = new Channel(address, options);
  defer(() => channel.close());
  const [calls, lease] = [channel.client(STORE), randomBytes(16)];
  const call = (method, message, attachment) => calls[method]({ lease, ...message }, { attachment });
  return { channel, lease, call };
}

/**
 * Relays connections to `target`. `tap(chunk, direction, link)` sees each chunk first, and may change it, or drop it by
 * returning false. `link.cut()` breaks that connection, and `link.far` is its half to the server.
 */
export async function relay(target, tap = () => {}) {
  const counts = { up: 0, down: 0, connections: 0 };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: '127.0.0.1', port: Number(target.split(':')[1]), noDelay: true });
    const link = { index: counts.connections++, near, far, cut: () => (near.destroy(), far.destroy()) };
    defer(link.cut);
    for (const [from, to, direction] of [
      [near, far, 'up'],
      [far, near, 'down'],
    ]) {
      from.on('error', () => {}).on('close', () => link.detached || to.destroy());
      from.on('data', (chunk) => {
        counts[direction] += chunk.length;
        if (tap(chunk, direction, link) !== false) to.write(chunk);
      });
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close());
  return { address: `127.0.0.1:${server.address().port}`, counts };
}
