// Our client against our server, over every protocol.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { BytesTensor, InferenceServer } from 'tensorwire/inference';
import { Channel, rpcError, Server } from 'tensorwire/rpc';
import { defer, failure } from '../support/harness.js';
import { ask } from '../support/http.js';
import { listening } from '../support/rpc.js';
import { DTYPES, floats, MODES, serverWithModels, VECTOR } from './models.js';
import { clientOf, inferencePair, test } from './support.js';

function sample(dtype) {
  if (dtype === 'bytes') return BytesTensor.from([['', '"你好"\n', 'é'.repeat(70_001)]]);
  const tensor = Tensor.zeros(dtype, [2, 2]);
  if (dtype === 'bool') tensor.data[1] = 1;
  else if (/^float(32|64)/.test(dtype)) tensor.data.set([NaN, -0, -Infinity, 0.1]);
  else tensor.bytes.fill(0x9e, 1);
  return tensor;
}

const AB = { a: floats(1, 2), b: floats(10, 20) };

for (const [mode, options] of Object.entries(MODES)) {
  test(`health and metadata, over ${mode}`, async () => {
    let ready = true;
    const { client } = await inferencePair(options, { ready: () => ready, version: '7' });
    const health = () => Promise.all([client.isLive(), client.isReady(), client.isModelReady('echo')]);
    assert.deepEqual(await health(), [true, true, true]);
    assert.equal(await client.isModelReady('absent'), false);
    assert.equal(await client.isModelReady('echo', { version: '2' }), false);
    ready = false;
    assert.deepEqual(await health(), [true, false, false]);
    assert.equal((await client.serverMetadata()).version, '7');
    assert.deepEqual(await client.modelMetadata('add_sub'), {
      name: 'add_sub',
      versions: ['1'],
      platform: 'tensorwire',
      inputs: { a: VECTOR, b: VECTOR },
      outputs: { sum: VECTOR, difference: VECTOR },
    });
    assert.deepEqual((await client.listModels())[1], {
      name: 'add_sub',
      version: '1',
      state: 'READY',
      reason: '',
    });
  });

  test(`every datatype, empty and large tensors, and into, over ${mode}`, async () => {
    const { client } = await inferencePair(options);
    const types = Object.entries(DTYPES).filter(([, dtype]) => mode !== 'json' || !dtype.endsWith('float16'));
    const inputs = new Map(types.map(([name, dtype]) => [`in_${name}`, sample(dtype)]));
    for (const compression of ['none', 'gzip']) {
      const { outputs } = await client.infer('echo', inputs, { compression });
      for (const [name] of types) {
        const [sent, got] = [inputs.get(`in_${name}`), outputs.get(`out_${name}`)];
        if (name === 'BYTES') assert.deepEqual([got.shape, got.texts()], [sent.shape, sent.texts()]);
        else assert.ok(sent.equals(got), `${sent} came back as ${got}`);
      }
    }
    const [empty, large] = [Tensor.zeros('int8', [0, 3]), Tensor.zeros('float32', [300, 100])];
    large.data.set(large.data.map((_, index) => index));
    const into = { out_FP32: Tensor.zeros('float32', large.shape) };
    const { outputs } = await client.infer('echo', { in_INT8: empty, in_FP32: large }, { into });
    assert.ok(outputs.get('out_INT8').equals(empty));
    assert.ok(outputs.get('out_FP32') === into.out_FP32 && large.equals(into.out_FP32));
    await assert.rejects(
      client.infer('add_sub', AB, { into: { sum: floats(0) } }),
      failure('MISMATCH', /into\["sum"\]/),
    );
  });

  test(`versions, parameters, ids and chosen outputs, over ${mode}`, async () => {
    const { server, client } = await inferencePair(options);
    for (const version of ['10', '9'])
      server.addModel('a b', {
        version,
        inputs: {},
        outputs: { x: VECTOR, y: VECTOR },
        run(_, { parameters, id, outputs, replyParameters }) {
          Object.assign(replyParameters, parameters, { seen: `${id} ${outputs}` });
          return { x: floats(1), y: floats(Number(version)) };
        },
      });
    const parameters = { text: 'é', flag: false, count: -3, ratio: 0.5, large: 2n ** 64n - 1n };
    const reply = await client.infer('a b', {}, { parameters, id: 'r1', outputs: ['y'] });
    assert.deepEqual(reply.parameters, { ...parameters, seen: 'r1 y' });
    assert.deepEqual(
      [reply.id, reply.modelName, reply.modelVersion, [...reply.outputs.keys()]],
      ['r1', 'a b', '10', ['y']],
    );
    assert.equal((await client.infer('a b', {}, { version: '9' })).outputs.get('y').data[0], 9);
    await assert.rejects(
      client.infer('a b', {}, { version: '8' }),
      failure('REMOTE', /no version "8", only \["9", "10"\]/),
    );
  });

  test(`failures have Triton's statuses, over ${mode}`, async () => {
    const { client } = await inferencePair({ ...options, maxRetries: 0 });
    const status = (grpcStatus, httpStatus) =>
      mode === 'grpc' ? { grpcStatus } : mode === 'baidu_std' ? {} : { httpStatus };
    const refused = (model, inputs, pattern, details) =>
      assert.rejects(client.infer(model, inputs), failure('REMOTE', pattern, details));
    await refused('fail', { code: 'UNAVAILABLE' }, /: failed on purpose$/, {
      ...status(14, 503),
      errorText: 'failed on purpose',
    });
    await refused('fail', { code: 'ALREADY_EXISTS' }, /on purpose/, status(6, 400));
    await refused('add_sup', AB, /did you mean "add_sub"/, status(5, 404));
    await refused(
      'add_sub',
      { a: AB.a },
      /input "b" is undefined; it must be float32 \[-1\]/,
      status(3, 400),
    );
    await refused('count', { n: Tensor.zeros('int32', [1]) }, /is decoupled/, status(12, 501));
  });

  test(`a stale signature refuses no valid call, over ${mode}`, async () => {
    const { server, client } = await inferencePair(options);
    for (const [declared, x, shape] of [
      [VECTOR, floats(1), [1]],
      [{ dtype: 'bytes', shape: [1] }, 'text', [1]],
      [{ dtype: 'bytes', shape: [1, 1] }, 'text', [1, 1]],
      [{ dtype: 'bytes', shape: [-1, 1] }, ['a', Uint8Array.of(98)], [2, 1]],
    ]) {
      server.removeModel('same');
      server.addModel('same', { inputs: { x: declared }, outputs: { x: declared }, run: (inputs) => inputs });
      assert.deepEqual((await client.infer('same', { x })).outputs.get('x').shape, shape);
    }
  });
}

test('a wrong name, dtype or shape is named before it is sent, and metadata is fetched once', async () => {
  const seen = [];
  const { client } = await inferencePair(
    {},
    { interceptors: [(call, next) => (seen.push(call.method), next())] },
  );
  for (let round = 0; round < 2; round++) await client.infer('add_sub', AB);
  assert.deepEqual(seen.splice(0), ['ModelMetadata', 'ModelInfer', 'ModelInfer']);
  const refused = (inputs, pattern, options) =>
    assert.rejects(
      client.infer('add_sub', { ...AB, ...inputs }, options),
      failure('MISMATCH', pattern, { remote: false }),
    );
  await refused({ a: Tensor.zeros('int32', [2]) }, /input "a" is "int32 \[2\]"; it must be float32 \[-1\]/);
  await refused({ b: Tensor.zeros('float32', [2, 1]) }, /input "b" is "float32 \[2, 1\]"/);
  await refused({ aa: AB.a }, /input is "aa"; did you mean "a"/);
  await refused({}, /output is "sun"; did you mean "sum"/, { outputs: ['sun'] });
  assert.ok(!seen.includes('ModelInfer'));
});

test('a client that may not read metadata can still call', async () => {
  const forbid = (call, next) =>
    call.method === 'ModelMetadata' ? Promise.reject(rpcError(1, 'no')) : next();
  const { client, errors } = await inferencePair({}, { interceptors: [forbid] });
  for (let round = 0; round < 2; round++)
    assert.ok((await client.infer('add_sub', AB)).outputs.get('sum').equals(floats(11, 22)));
  assert.equal(errors.length, 1);
});

test("a model's own failures stay in the server's log", async () => {
  const { server, client, errors } = await inferencePair(MODES.binary);
  server.addModel('wrong', {
    inputs: {},
    outputs: { y: VECTOR },
    run: () => ({ y: Tensor.zeros('int8', [1]) }),
  });
  await assert.rejects(client.infer('wrong', {}), failure('REMOTE', /its log says why/, { httpStatus: 500 }));
  assert.match(errors[0].message, /output "y" is "int8 \[1\]"/);
});

test('JSON refuses what it cannot carry', async () => {
  const { client } = await inferencePair(MODES.json);
  await assert.rejects(
    client.infer('echo', { in_FP16: sample('float16') }),
    failure('UNSUPPORTED', /input "in_FP16"/),
  );
  await assert.rejects(
    client.infer('echo', { in_BYTES: Uint8Array.of(255) }),
    failure('UNSUPPORTED', /not UTF-8/),
  );
});

test('added to another server, it has its authentication, interceptors and metrics, and health is open', async () => {
  const models = [];
  const server = new Server({
    authenticate: (credential) => Buffer.from(credential).toString() === 'key',
    interceptors: [(call, next) => (call.method === 'ModelInfer' && models.push(call.message.model), next())],
    onError() {},
  });
  const address = await listening(server.addService(serverWithModels()));
  for (const options of [MODES.grpc, MODES.binary]) {
    const stranger = clientOf(address, options);
    assert.ok(
      (await stranger.isLive()) && (await stranger.isReady()) && (await stranger.isModelReady('echo')),
    );
    await assert.rejects(stranger.infer('add_sub', AB), failure('REMOTE', /./, { rpcCode: 1004 }));
    const channel = new Channel(address, { protocol: 'h2:grpc', ...options, credential: 'key' });
    defer(() => channel.close());
    await clientOf(channel).infer('add_sub', AB);
  }
  const headers = { authorization: 'key' };
  await ask(address, '/v2/models/echo/infer', { headers, body: '{"model_name": "other"}' });
  assert.deepEqual(models, ['add_sub', 'add_sub', 'echo']);
  assert.match((await ask(address, '/metrics', { headers })).text, /RESTInferenceService.*ModelInfer/);
});

test('a definition is checked', () => {
  const add =
    (changes, name = 'm') =>
    () =>
      new InferenceServer().addModel(name, { inputs: {}, outputs: {}, run() {}, ...changes });
  const batching = { maxBatchSize: 2, maxWaitMs: 1 };
  assert.throws(add({}, 'a/b'), failure('INVALID_ARGUMENT', /slash/));
  assert.throws(
    add({ inputs: { x: { dtype: 'FP32', shape: [] } } }),
    failure('INVALID_ARGUMENT', /inputs.x.dtype/),
  );
  assert.throws(
    add({ inputs: { x: { dtype: 'int8', shape: [2] } }, batching }),
    failure('INVALID_ARGUMENT', /start with -1/),
  );
  assert.throws(add({ *run() {}, batching }), failure('INVALID_ARGUMENT', /decoupled/));
  assert.throws(() => BytesTensor.from([['a'], []]), failure('INVALID_ARGUMENT', /array of 1/));
});

test.run();
