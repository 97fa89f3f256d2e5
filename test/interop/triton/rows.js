// What is shown against real Triton and its client. docs/compatibility.md lists the same rows, which a test checks.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { Tensor } from 'tensorwire';
import { BytesTensor, InferenceClient } from 'tensorwire/inference';
import { GrpcStatus } from 'tensorwire/rpc';
import { fails, fileOf, scratch, succeeds } from '../../support/commands.js';
import { defer, failure, kept } from '../../support/harness.js';
import { seeded } from '../../support/random.js';
import { startServer } from '../../support/processes.js';
import { installOnnxExample, NO_ONNX_MODEL, NO_TRITON, tritonPython } from './environment.js';
import { DTYPES } from '../../inference/models.js';
import { identityModel } from './onnx-models.js';
import { runScript, startOnnxExample, startTriton } from './processes.js';

const MODES = {
  JSON: { protocol: 'http', binary: false },
  binary: { protocol: 'http' },
  gRPC: { protocol: 'grpc' },
};

/** One serves all the rows, since it takes seconds to start and to stop. */
let started;
const triton = () => (started ??= startTriton());
export const stopTriton = async () => (await started?.catch(() => undefined))?.stop();

async function clientOf(mode) {
  const client = new InferenceClient((await triton())[MODES[mode].protocol], MODES[mode]);
  defer(() => client.close());
  return client;
}

const floats = (...values) => Tensor.wrap(Float32Array.from(values));
const [a, b] = [floats(1, 2, 3), floats(10, 20, 30)];
const listed = (outputs) => Object.fromEntries(Array.from(outputs, ([name, { data }]) => [name, [...data]]));

/** For floats: both ends of the range, the least step, the infinities, NaN and -0, which Triton's JSON need not keep. */
function limitsOf(dtype, mode) {
  if (dtype === 'bytes')
    return BytesTensor.from([
      ['', 'text'],
      ['你好 "\\\n', mode === 'JSON' ? '🙂' : seeded(1).bytes(5000)],
    ]);
  if (dtype === 'bool') return Tensor.wrap(Uint8Array.of(1, 0, 1), [1, 3], { dtype });
  const { constructor: Elements, BYTES_PER_ELEMENT } = Tensor.zeros(dtype, []).data;
  const bits = BigInt(8 * BYTES_PER_ELEMENT);
  if (dtype.includes('int')) {
    const min = dtype.startsWith('u') ? 0n : -(2n ** (bits - 1n));
    return Tensor.wrap(
      Elements.from([min, 0n, 1n, min + 2n ** bits - 1n], bits === 64n ? BigInt : Number),
      [2, 2],
    );
  }
  const [max, least] = {
    float16: [65504, 2 ** -24],
    bfloat16: [2 ** 128 - 2 ** 120, 2 ** -133],
    float32: [2 ** 128 - 2 ** 104, 2 ** -149],
    float64: [Number.MAX_VALUE, Number.MIN_VALUE],
  }[dtype];
  return Tensor.wrap(Float64Array.of(-max, max, least, 0.1, Infinity, -Infinity, NaN, -0), [2, 4]).convert(
    dtype,
  );
}

async function assertEchoes(client, datatype, value, options) {
  const { outputs } = await client.infer(
    'echo',
    { [`in_${datatype}`]: value },
    { outputs: [`out_${datatype}`], ...options },
  );
  const back = outputs.get(`out_${datatype}`);
  const contents = ({ dtype, shape, values }) => [dtype, shape, values.map((bytes) => Buffer.from(bytes))];
  if (value instanceof BytesTensor) assert.deepEqual(contents(back), contents(value));
  else assert.ok(kept(back).equals(value), `${value} came back as ${back}`);
  return back;
}

function ramp(rows, columns) {
  return Tensor.wrap(
    new Float32Array(rows * columns).map((_, index) => index),
    [rows, columns],
  );
}

const row = (peer, name, run, more) => ({
  peer,
  name,
  run,
  obstacle: NO_TRITON,
  prepare: tritonPython,
  ...more,
});
const serverRow = row.bind(undefined, 'Triton 2.51.0');
const clientRow = row.bind(undefined, 'tritonclient 2.75.0');

/** A row that runs in each mode. */
const inEveryMode = (name, check) =>
  serverRow(`In JSON, binary and gRPC: ${name}`, async () => {
    for (const mode of Object.keys(MODES)) {
      await check(await clientOf(mode), mode).catch((cause) => {
        throw new Error(`in ${mode}`, { cause });
      });
    }
  });

export const TRITON_ROWS = [
  inEveryMode('health, metadata and the list of models', async (client) => {
    const [vector, versions] = [{ dtype: 'float32', shape: [-1] }, ['1']];
    assert.deepEqual([await client.isLive(), await client.isReady()], [true, true]);
    const isReady = ([name, version]) => client.isModelReady(name, { version });
    assert.deepEqual(
      await Promise.all([['add_sub'], ['add_sub', '1'], ['add_sub', '2'], ['absent']].map(isReady)),
      [true, true, false, false],
    );
    const { name, version, extensions } = await client.serverMetadata();
    assert.deepEqual([name, version, extensions.includes('binary_tensor_data')], ['triton', '2.51.0', true]);
    assert.deepEqual(await client.modelMetadata('add_sub'), {
      name: 'add_sub',
      versions,
      platform: 'python',
      inputs: { a: vector, b: vector },
      outputs: { sum: vector, difference: vector },
    });
    assert.deepEqual((await client.listModels()).map((model) => model.name).sort(), [
      'add_sub',
      'count',
      'echo',
      'fail',
    ]);
  }),
  inEveryMode('every datatype at its limits; JSON refuses the 16-bit floats', async (client, mode) => {
    for (const [datatype, dtype] of Object.entries(DTYPES)) {
      const echoed = assertEchoes(client, datatype, limitsOf(dtype, mode));
      await (mode === 'JSON' && dtype.endsWith('float16')
        ? assert.rejects(echoed, failure('UNSUPPORTED'))
        : echoed);
    }
  }),
  inEveryMode('empty tensors, and one of 8 MiB', async (client) => {
    for (const tensor of [ramp(0, 3), ramp(1, 1), ramp(2048, 1024)])
      await assertEchoes(client, 'FP32', tensor);
    await assertEchoes(client, 'BYTES', BytesTensor.from([], [0, 2]));
  }),
  inEveryMode('versions, ids, parameters, chosen outputs and `into`', async (client) => {
    const parameters = { priority: 0, note: 'text', flag: true };
    const { outputs, id, modelName, modelVersion } = await client.infer(
      'add_sub',
      { b, a },
      { version: '1', id: 'r1', parameters },
    );
    assert.deepEqual(
      [listed(outputs), id, modelName, modelVersion],
      [{ sum: [11, 22, 33], difference: [-9, -18, -27] }, 'r1', 'add_sub', '1'],
    );
    assert.deepEqual(listed((await client.infer('add_sub', { a, b }, { outputs: ['sum'] })).outputs), {
      sum: [11, 22, 33],
    });
    const target = Tensor.zeros('float32', [64, 1024]);
    assert.equal(await assertEchoes(client, 'FP32', ramp(64, 1024), { into: { out_FP32: target } }), target);
    await assert.rejects(
      client.infer('add_sub', { a, b }, { into: { sum: floats(0) } }),
      failure('MISMATCH', /sum/),
    );
  }),
  inEveryMode(
    "Triton's errors keep their status and text, and a wrong input is named",
    async (client, mode) => {
      const refusal = (httpStatus, name, text) => (error) => {
        const status = mode === 'gRPC' ? { grpcStatus: GrpcStatus[name] } : { httpStatus };
        return failure(error.code, text, { remote: true, ...status })(error);
      };
      const cases = [
        ['fail', { code: 'INTERNAL' }, refusal(500, 'INTERNAL', /failed on purpose/)],
        ['fail', { code: 'UNAVAILABLE' }, refusal(503, 'UNAVAILABLE', /failed on purpose/)],
        ['absent', { a }, refusal(404, 'NOT_FOUND', /absent/)],
        ['add_sub', { a }, refusal(400, 'INVALID_ARGUMENT', /expected 2 inputs/)],
        ['add_sub', { a, b: floats(1) }, refusal(400, 'INVALID_ARGUMENT', /differ in shape/)],
        ['count', { n: Tensor.wrap(Int32Array.of(1)) }, refusal(501, 'UNIMPLEMENTED', /decoupled/)],
        ['add_sub', { a, c: b }, failure('MISMATCH', /input is "c"; .*"a" or "b"/)],
        [
          'add_sub',
          { a, b: b.convert('float64') },
          failure('MISMATCH', /input "b" .*float64.*must be float32 \[-1\]/),
        ],
        [
          'add_sub',
          { a, b: ramp(1, 3) },
          failure('MISMATCH', /input "b" .*\[1, 3\].*must be float32 \[-1\]/),
        ],
      ];
      for (const [model, inputs, expected] of cases)
        await assert.rejects(client.infer(model, inputs), expected);
    },
  ),
  inEveryMode('system shared memory', async (client) => {
    const region = await client.createRegion(20 * 1024 * 1024);
    defer(() => region.close());
    const { outputs } = await client.infer('add_sub', { a, b }, { region });
    assert.deepEqual(listed(outputs), { sum: [11, 22, 33], difference: [-9, -18, -27] });
    await assertEchoes(client, 'FP32', ramp(2048, 1024), { region });
    await assertEchoes(client, 'BYTES', BytesTensor.from([['in', 'a region']]), { region });
  }),
  serverRow(
    "A decoupled model's replies, including none and a failure partway, and two requests on one stream",
    async () => {
      const client = await clientOf('gRPC');
      const count = (n) => ({ n: Tensor.wrap(Int32Array.of(n)) });
      async function counted(n) {
        const values = [];
        try {
          for await (const { outputs } of client.inferStream('count', count(n)))
            values.push(...outputs.get('i').data);
        } catch (error) {
          values.push(error.errorText);
        }
        return values;
      }
      assert.deepEqual([await counted(3), await counted(0)], [[0, 1, 2], []]);
      assert.match((await counted(-2)).join(), /^0,1,.*failed on purpose/);
      // Triton 2.51.0 can crash when one stream has a decoupled model and a plain one in flight.
      const replies = { two: [], one: [] };
      for await (const { id, outputs, final } of client.inferMany([
        { id: 'two', model: 'count', inputs: count(2) },
        { id: 'one', model: 'count', inputs: count(1) },
      ]))
        replies[id].push([listed(outputs), final]);
      assert.deepEqual(replies, {
        two: [
          [{ i: [0] }, false],
          [{ i: [1] }, false],
          [{}, true],
        ],
        one: [
          [{ i: [0] }, false],
          [{}, true],
        ],
      });
    },
  ),
  serverRow(
    '`predict` lists the models, prints a signature and calls with no config, over gRPC and HTTP',
    async () => {
      const { grpc, http } = await triton();
      const data = '{"in_UINT64":[[18446744073709551615]],"in_FP16":[[0.5]],"in_BYTES":[["你好"]]}';
      const fetch = ['UINT64', 'FP16', 'BYTES'].map((datatype) => `--fetch=out_${datatype}`);
      for (const target of [[grpc], [http, '--protocol=http']]) {
        const predict = (...words) => ['predict', ...target, ...words];
        await Promise.all([
          succeeds(predict(), /^add_sub 1 READY$/m),
          succeeds(predict('--model=add_sub'), /^Inputs:\n {2}a {2}float32 \[-1\]$/m),
          succeeds(
            predict('--model=echo', '-d', data, '--json', ...fetch),
            /^(?=.*"out_UINT64":\[\[18446744073709551615\]\])(?=.*"out_FP16":\[\[0.5\]\])(?=.*"out_BYTES":\[\["你好"\]\])/,
          ),
          fails(1, predict('--model=fail', '--text', 'code=INTERNAL'), /failed on purpose/),
        ]);
      }
      await succeeds(
        ['predict', grpc, '--model=count', '-d', '{"n":2}', '--stream', '--json'],
        /^{"i":\[0\]}\n{"i":\[1\]}\n$/,
      );
    },
  ),
  clientRow(
    'The 19 checks that pass against Triton pass against `InferenceServer`, in JSON, binary and gRPC on one port',
    async () => {
      const server = await startServer(process.execPath, [join(import.meta.dirname, 'serve.js')]);
      defer(() => server.stop());
      const [, port] = server.address.split(':');
      assert.equal(
        (await runScript('client.py', ['--http', port, '--grpc', port])).match(/^ok /gm).length,
        19,
      );
    },
  ),
  clientRow(
    "The ONNX example gives Python onnxruntime's answers for all-MiniLM-L6-v2, in all three modes and to 16 callers at once",
    async () => {
      const model = process.env.TENSORWIRE_ONNX_MODEL;
      const server = await startOnnxExample(model, scratch('client.prototxt'), '--name=model');
      defer(() => server.stop());
      assert.equal(
        await runScript('embed.py', [server.address, model]),
        'ok metadata\nok json\nok binary\nok grpc\nok at once\n',
      );
    },
    { obstacle: NO_TRITON || NO_ONNX_MODEL, prepare: () => [tritonPython(), installOnnxExample()] },
  ),
  row(
    'onnxruntime-node 1.31.1',
    'The ONNX example serves strings, float16, a scalar and a dtype that Serving lacks, from a model with no batch',
    async () => {
      const model = identityModel({ text: ['string', ['n']], half: ['float16', [2]], large: ['uint64', []] });
      const server = await startOnnxExample(fileOf(model, 'mixed.onnx'), scratch('client.prototxt'));
      defer(() => server.stop());
      await succeeds(
        [
          'predict',
          server.address,
          '--model=mixed',
          '--json',
          '-d',
          '{"text":["a","é"],"half":[0.5,-2],"large":9007199254740993}',
        ],
        /^{"text_out":\["a","é"\],"half_out":\[0.5,-2\],"large_out":9007199254740993}\n$/,
      );
      assert.match((await server.stop()).stderr, /Serving's clients are left out: .*"large" is "uint64"/);
    },
    { obstacle: false, prepare: installOnnxExample },
  ),
];
