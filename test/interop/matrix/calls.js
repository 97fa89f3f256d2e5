// What the rows of every protocol are made of.
import assert from 'node:assert/strict';
import { kept } from '../../support/harness.js';
import { floats, RECORDED } from '../../support/samples.js';
import { Matrix } from './service.js';

export const EVERYTHING = {
  reference: `plain_text: "蓝\\n" blob: "\\000\\377" i32: -2147483648 u32: 4294967295 s32: -3 i64: -9223372036854775807
    u64: 18446744073709551615 s64: -9007199254740993 f32: 4000000000 sf64: -5 single: 0.1 twice: 1e300 flag: false colour: BLUE
    packed_floats: [1.5, -2] packed_ids: [9007199254740993, -1] loose_keys: [18446744073709551614, 0] children {} children { sleep_ms: 0 }
    by_name { key: "k" value: 9007199254740995 } by_number { key: -7 value: "v" } nested { only: "x" }`,
  plainText: '蓝\n',
  blob: Uint8Array.of(0, 255),
  i32: -(2 ** 31),
  u32: 2 ** 32 - 1,
  s32: -3,
  i64: 1n - 2n ** 63n,
  u64: 2n ** 64n - 1n,
  s64: -(2n ** 53n) - 1n,
  f32: 4e9,
  sf64: -5n,
  single: Math.fround(0.1),
  twice: 1e300,
  flag: false,
  colour: 'BLUE',
  packedFloats: Float32Array.of(1.5, -2),
  packedIds: BigInt64Array.of(2n ** 53n + 1n, -1n),
  looseKeys: BigUint64Array.of(2n ** 64n - 2n, 0n),
  children: [{}, { sleepMs: 0 }],
  byName: new Map([['k', 2n ** 53n + 3n]]),
  byNumber: new Map([[-7, 'v']]),
  nested: { only: 'x' },
};

/** Has `client` make the calls, and decodes each reply. */
export async function calls(client, address, method, message, order = {}) {
  const { request, response } = Matrix.methods.get(method);
  const results = await client.obey({ address, method, request: request.encode(message), ...order });
  return results.map((result) => ({ ...result, message: result.reply && response.decode(result.reply) }));
}

export async function successes(...args) {
  const results = await calls(...args);
  for (const { errorCode, errorText } of results) assert.equal(errorCode, 0, errorText);
  return results;
}

/** A row of one call to one server. */
export const oneCall =
  (method, message, order, check, serverOptions) =>
  async ({ client, server }) => {
    const [result] = await successes(
      client,
      (await server.serve(serverOptions)).address,
      method,
      message,
      order,
    );
    check(result);
  };

export const echoes = (order = {}, serverOptions) =>
  oneCall(
    'Echo',
    EVERYTHING,
    order,
    ({ message, attachment, contentType = 0 }) => {
      assert.deepEqual([message, contentType], [EVERYTHING, order.contentType ?? 0]);
      assert.ok(Buffer.from(attachment).equals(order.attachment ?? Buffer.alloc(0)));
    },
    serverOptions,
  );

export const codeOf = async (...args) => (await calls(...args))[0].errorCode;

export const tensorsRow =
  (method, tensors, message, expected) =>
  async ({ client, server }) => {
    const { request, response } = Matrix.methods.get(method);
    const packed = request.pack(message, { tensors });
    const order = { attachment: packed.attachment.cutBytes(Infinity) };
    const [{ reply, attachment }] = await successes(
      client,
      (await server.serve()).address,
      method,
      request.decode(packed.message),
      order,
    );
    const found = [...response.unpack(reply, attachment).tensors];
    assert.deepEqual(
      found.map(([name, tensor]) => [name, kept(tensor).equals(expected.get(name))]),
      [...expected.keys()].map((name) => [name, true]),
    );
  };

export const LISTED = new Map([RECORDED['fluid-lod-i64'].slice(0, 2), ['w', floats(100_000)]]);
