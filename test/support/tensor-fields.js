// A service whose tensors are in fields, in each of the ways that protobuf can hold them.
import { Tensor } from 'tensorwire';
import { Channel, Server } from 'tensorwire/rpc';
import { defer } from './harness.js';
import { listening } from './rpc.js';
import { schemaOf } from './schemas.js';

export const SOURCE = `syntax = "proto3";
  service Store { rpc Echo(Batch) returns (Batch); }
  message Contents {
    repeated bool bools = 1; repeated int32 ints = 2; repeated int64 longs = 3; repeated float floats = 4;
    repeated double doubles = 5; repeated fixed64 keys = 6 [packed = false];
    oneof kind { bytes raw = 7; string note = 8; }
  }
  message Item { string name = 1; string dtype = 2; repeated int64 shape = 3; string at = 4; }
  message Holder { Contents contents = 1; int32 n = 2; }
  message Batch {
    bytes first = 1; repeated Item items = 2; repeated Holder holders = 3; Holder only = 4; repeated bytes blobs = 5;
    map<string, bytes> by_name = 6; map<int64, Holder> by_id = 7; bytes other = 8; bytes last = 9;
  }`;

const LEAVES = ['bools', 'ints', 'longs', 'floats', 'doubles', 'keys', 'raw'];

/** Each item says where its tensor is: in the field `at`, or else in the attachment. A size of -1 is left open. */
export const LAYOUT = {
  fields: [
    ...['first', 'blobs', 'by_name', 'last'],
    ...['holders', 'only', 'byId'].flatMap((holder) => LEAVES.map((leaf) => `${holder}.contents.${leaf}`)),
  ],
  describe: ({ items }) =>
    items.map(({ name, dtype, shape, at }) => ({
      name,
      dtype,
      shape: Array.from(shape, (size) => (size === -1n ? null : size)),
      field: at || undefined,
    })),
};

export const storeSchema = () => schemaOf({ 'store.proto': SOURCE }, { layouts: { Batch: LAYOUT } });

/** For tensors that are named after their fields. One named `attached` goes in the attachment. */
export const batchOf = (tensors) => ({
  items: Object.entries(tensors).map(([name, { dtype, shape }]) => ({
    name,
    dtype,
    shape,
    at: name === 'attached' ? '' : name,
  })),
});

export const EVERYWHERE = {
  first: Tensor.wrap(Uint16Array.of(1, 2, 3, 4), [2, 2], { dtype: 'bfloat16' }),
  attached: Tensor.wrap(Int8Array.of(-7)),
  'holders.0.contents.bools': Tensor.wrap(Uint8Array.of(1, 0), [2], { dtype: 'bool' }),
  'holders.0.contents.ints': Tensor.wrap(Int8Array.of(-1, 100)),
  'holders.2.contents.longs': Tensor.wrap(BigInt64Array.of(-5n, 2n ** 60n)),
  'holders.2.contents.floats': Tensor.wrap(Float32Array.of(1.5, -2)),
  'only.contents.doubles': Tensor.wrap(Float64Array.of(0.25), []),
  'only.contents.keys': Tensor.wrap(BigUint64Array.of(7n, 8n)),
  'only.contents.raw': Tensor.wrap(new Uint8Array(0)),
  'blobs.1': Tensor.wrap(Uint8Array.of(65, 66)),
  'byName.x': Tensor.wrap(Uint8Array.of(67)),
  'byId.-3.contents.floats': Tensor.wrap(Float32Array.of(3)),
  last: Tensor.wrap(Uint8Array.of(68, 69)),
};

/** A server that answers with the request's message and tensors, and its client. */
export async function storePair(serverOptions, clientOptions) {
  const service = storeSchema().service('Store');
  const server = new Server(serverOptions).addService(service, {
    Echo(call) {
      call.disposeAfterReply(...call.tensors.values());
      return { message: call.message, tensors: call.tensors };
    },
  });
  const address = await listening(server);
  const channel = new Channel(address, { timeoutMs: 20_000, ...clientOptions });
  defer(() => channel.close());
  return { server, address, channel, ...channel.client(service) };
}
