import assert from 'node:assert/strict';
import { SelectedRows, Tensor, TensorwireError } from 'tensorwire';
import { decodeVariables, encodeVariables, SendAndRecvClient, SendAndRecvServer } from 'tensorwire/paddle';
import { loadProto } from 'tensorwire/rpc';
import { parseFrames } from 'tensorwire/wire';
import { defer, failure, fixture, hex, kept, test, unhex } from '../support/harness.js';
import { PIPELINE_VARIABLES } from '../support/paddle-samples.js';
import { listening } from '../support/rpc.js';
import { floats } from '../support/samples.js';

const Multi = loadProto(new URL('../../proto/paddle_ps.proto', import.meta.url)).message(
  'MultiVariableMessage',
);
const recorded = () => {
  const [{ message, attachment }] = parseFrames(fixture('paddle/send-and-recv.client.bin'));
  return [message, attachment.cutBytes(Infinity)];
};

test('what Paddle wrote decodes to its tensors, and they encode to the same bytes', () => {
  const [message, attachment] = recorded();
  const { messageName, variables } = decodeVariables(message, attachment);
  for (const [name, variable] of Object.entries(PIPELINE_VARIABLES))
    assert.ok(variable.equals(variables.get(name)), name);
  const ours = encodeVariables(messageName, PIPELINE_VARIABLES);
  assert.deepEqual([hex(ours.message), hex(kept(ours.attachment))], [hex(message), hex(attachment)]);
});

test("the case of Paddle's own test has its sizes and bytes", () => {
  const ids = Array.from({ length: 564 }, (_, index) => index);
  const { message, attachment } = encodeVariables('se_de_test', {
    x1: Tensor.wrap(new Float32Array(32_768), [512, 8, 4, 2], { lod: [[1, 3, 8]] }),
    x2: Tensor.wrap(new Int32Array(64_000), [1000, 64], { lod: [[1, 1]] }),
    x3: new SelectedRows(Tensor.wrap(new Float32Array(564 * 128), [564, 128]), ids, 564),
  });
  assert.deepEqual([message.length, kept(attachment).length], [4611, 675_864]);
  for (const part of [
    '0a0278311000180520800420082004200228013206080108030808',
    '0a0278321000180220e80720402801320408010801',
    '0a0278331001180520b40420800138b40442a023',
  ]) {
    assert.ok(hex(message).includes(part));
  }
});

test("everything that Paddle's reader trusts is checked", () => {
  const dense = { varname: 'x', dataType: 5, dims: [1] };
  const sparse = { ...dense, type: 1, slrHeight: 5, data: new BigInt64Array(1) };
  const record = '0400000000000000 00000000';
  const cases = [
    [[dense], '0500000000000000 0000000000', /the record's length is 5; float32 \[1\] takes 4/],
    [[dense], '0400000000000000 00', /only 9 bytes/],
    [[dense], `${record} 00`, /the rest of the attachment is 1/],
    [[{ ...dense, dims: [2 ** 40] }], record, /only 12 bytes/],
    [[{ varname: 'x' }], '', /only 0 bytes/],
    [[{ ...sparse, data: new BigInt64Array(2) }], record, /the length of data is 16/],
    [[{ ...sparse, data: BigInt64Array.of(5n) }], record, /rows\[0\] is 5/],
    [[dense, dense], record + record, /comes twice/],
    [[dense], record, /send_var_names is \[\]/, []],
  ];
  for (const [
    varMessages,
    attachment,
    text,
    sendVarNames = varMessages.map(({ varname }) => varname),
  ] of cases) {
    assert.throws(
      () => decodeVariables(Multi.encode({ messageName: 'm', sendVarNames, varMessages }), unhex(attachment)),
      failure('BAD_VARIABLE', text),
    );
  }
  const [message, attachment] = recorded();
  for (let at = 0; at < 8 * message.length; at++) {
    try {
      decodeVariables(message.with(at >> 3, message[at >> 3] ^ (1 << (at & 7))), attachment);
    } catch (error) {
      assert.ok(
        error instanceof TensorwireError &&
          !/Error:|undefined \(reading/.test(error.message) &&
          error.code !== 'INTERNAL',
        error.stack,
      );
    }
  }
});

test('a server answers with the variables asked for, each placed on its own after an odd-sized one', async () => {
  const double = ({ variables }) => ({
    y: Tensor.wrap(variables.get('x').data.map((value) => 2 * value)),
    unasked: floats(4),
  });
  const echo = (request, call) => call.disposeAfterReply(...request.variables.values());
  const client = new SendAndRecvClient(await listening(new SendAndRecvServer({ double, echo })));
  defer(() => client.close());
  const y = Tensor.zeros('float32', [2]);
  const reply = await client.sendAndRecv(
    'double',
    { x: Tensor.wrap(Float32Array.of(1, 2)) },
    { recvNames: ['y'], into: { y } },
  );
  assert.deepEqual([[...reply], [...y.data]], [[['y', y]], [2, 4]]);
  const sent = { ...PIPELINE_VARIABLES, large: floats(1 << 20) };
  for (const [name, variable] of await client.sendAndRecv('echo', sent, { recvNames: Object.keys(sent) })) {
    assert.ok(
      kept(variable).equals(sent[name]) && (variable.values ?? variable).bytes.byteOffset === 0,
      name,
    );
  }
  await assert.rejects(
    client.sendAndRecv('ecko', sent),
    failure('REMOTE', /did you mean "echo"/, { rpcCode: 1003 }),
  );
  await assert.rejects(
    client.sendAndRecv('echo', {}, { recvNames: ['z'] }),
    failure('REMOTE', /no variable "z"/),
  );
});

test.run();
