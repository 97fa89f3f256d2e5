// Programs that people already have, and our Python example, against our servers.
// docs/compatibility.md lists the same rows, which a test checks.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Tensor } from 'tensorwire';
import { StoreClient } from 'tensorwire/store';
import { hasCommand, root } from '../../scripts/tools.js';
import { certificates } from '../support/certificates.js';
import { fileOf, scratch, served } from '../support/commands.js';
import { defer, kept, scratchFolder } from '../support/harness.js';
import { run } from '../support/processes.js';
import { floats, pattern } from '../support/samples.js';
import { NO_BRPC } from './brpc-peer.js';
import { NO_PYTHON, PYTHON } from './grpc/grpcio.js';
import { OURS as OUR_GRPC } from './grpc/ours.js';
import { OURS } from './matrix/peers.js';
import { PROTO } from './matrix/service.js';

const GRPCURL = process.env.TENSORWIRE_GRPCURL;
const RPC_PRESS = join(process.env.BRPC_ROOT ?? '', 'bin/rpc_press');
const EXAMPLE = join(root, 'examples/store-python/push_pull.py');

const WITH_CURL = { peer: 'curl', obstacle: !hasCommand('curl') && 'curl is not installed' };
const WITH_GRPCURL = { peer: 'grpcurl', obstacle: !GRPCURL && 'TENSORWIRE_GRPCURL does not name grpcurl' };
const WITH_PRESS = {
  peer: 'rpc_press',
  obstacle: NO_BRPC || (!existsSync(RPC_PRESS) && 'BRPC_ROOT has no bin/rpc_press'),
};
const WITH_PYTHON = { peer: 'grpcio', obstacle: NO_PYTHON };

/** Without the machine's proxy, which must not get calls that are meant for a local server. */
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/_proxy$/i.test(name)));

async function succeeded(file, args, options) {
  const result = await run(file, args, { env, cwd: scratchFolder(), ...options });
  assert.equal(result.code, 0, result.stderr);
  return result;
}

/** Gives the body as `stdout` and as `bytes`, and the version of HTTP and the status as `stderr`. */
const curl = (args, options) =>
  succeeded('curl', ['-sS', '-w', '%{stderr}%{http_version} %{http_code}', ...args], options);
const json = (text) => ['-H', 'content-type: application/json', '-d', text];

const GRPCURL_SCHEMA = ['proto', 'test/interop/grpc']
  .flatMap((folder) => ['-import-path', join(root, folder)])
  .concat('-proto', 'testing.proto', '-proto', 'health.proto');

/** Gives each reply that it prints. */
async function grpcurl(flags, address, method, ...requests) {
  const input = requests.map((request) => JSON.stringify(request)).join('\n');
  const { stdout } = await succeeded(GRPCURL, [...GRPCURL_SCHEMA, ...flags, '-d', '@', address, method], {
    input,
  });
  return stdout.split(/^(?=\{)/m).map((text) => JSON.parse(text));
}

const zerosOf = (size) => ({ payload: { body: Buffer.alloc(size).toString('base64') } });
const SIZES = { responseParameters: [{ size: 1 }, { size: 70_000 }] };

const presses = (protocol) => ({
  ...WITH_PRESS,
  name: `With \`-protocol=${protocol}\`, no call fails`,
  async run() {
    const output = scratch('replies');
    const flags = {
      protocol,
      server: (await OURS.serve()).address,
      proto: fileURLToPath(PROTO),
      inc: join(root, 'proto'),
      method: 'matrix.Matrix.Echo',
      input: fileOf('{"plain_text":"pressed"}'),
      output,
      qps: 500,
      duration: 1,
      max_retry: 0,
      timeout_ms: 10_000,
      dummy_port: -1,
    };
    const { stdout, stderr } = await succeeded(
      RPC_PRESS,
      Object.entries(flags).map(([flag, value]) => `-${flag}=${value}`),
    );
    assert.doesNotMatch(stderr, /error_code=/);
    assert.match(stdout, /total_error:0 /);
    assert.ok(readFileSync(output, 'utf8').match(/^\{"plain_text":"pressed"/gm).length > 100);
  },
});

export const TOOL_ROWS = [
  {
    ...WITH_CURL,
    name: "JSON over HTTP/1.1 and h2, plain and with TLS; an error's status and number",
    async run() {
      const { ca, server: keys } = certificates();
      const { address } = await OURS.serve(keys);
      const request = '{"plain_text":"蓝","i64":-9223372036854775807}';
      for (const [scheme, flag, version] of [
        ['http', '--http1.1', '1.1'],
        ['http', '--http2-prior-knowledge', '2'],
        ['https', '--http1.1', '1.1'],
        ['https', '--http2', '2'],
      ]) {
        const post = (method, text, ...more) =>
          curl([flag, '--cacert', ca, ...json(text), ...more, `${scheme}://${address}/Matrix/${method}`]);
        const echoed = await post('Echo', request);
        assert.equal(echoed.stderr, `${version} 200`, echoed.stdout);
        assert.ok(echoed.stdout.startsWith(request.slice(0, -1)), echoed.stdout);
        const refused = await post('Act', '{"error_code":2004,"error_text":"no way"}', '--include');
        assert.equal(refused.stderr, `${version} 503`);
        assert.match(refused.stdout, /^x-bd-error-code: 2004\r$.*no way/ims);
      }
    },
  },
  {
    ...WITH_CURL,
    name: 'JSON sent with the content type of a form, and a 50 MB body after `Expect: 100-continue`',
    async run() {
      const url = `http://${(await OURS.serve()).address}/matrix.Matrix`;
      assert.equal(JSON.parse((await curl(['-d', '{"i32":7}', `${url}/Echo`])).stdout).i32, 7);
      const input = pattern(50e6);
      const headers = ['-H', 'expect: 100-continue', '-H', 'content-type: application/octet-stream'];
      const { bytes } = await curl([...headers, '--data-binary', '@-', `${url}/Bare`], { input });
      assert.ok(bytes.equals(input));
    },
  },
  {
    ...WITH_CURL,
    name: "A server's stream, as server-sent events",
    async run() {
      const url = `http://${await OUR_GRPC.serve()}/grpc.testing.TestService/StreamingOutputCall`;
      const { stdout } = await curl([...json('{"response_parameters":[{"size":1},{"size":70000}]}'), url]);
      const events = stdout.split('\n\n').filter((event) => event.startsWith('data:'));
      assert.deepEqual(
        events.map((event) => JSON.parse(event.slice('data:'.length))),
        [1, 70_000].map(zerosOf),
      );
    },
  },
  {
    ...WITH_GRPCURL,
    name: "With `-proto`: all four kinds of method, tensors, health and an error's status, plain and with TLS",
    async run() {
      const { ca, server: keys } = certificates();
      for (const [flags, address] of [
        [['-plaintext'], await OUR_GRPC.serve()],
        [['-cacert', ca], await OUR_GRPC.serve(keys)],
      ]) {
        const call = (...args) => grpcurl(flags, address, ...args);
        const test = (method, ...requests) => call(`grpc.testing.TestService/${method}`, ...requests);
        assert.deepEqual(await test('UnaryCall', { responseSize: 3 }), [zerosOf(3)]);
        assert.deepEqual(await test('StreamingOutputCall', SIZES), [1, 70_000].map(zerosOf));
        assert.deepEqual(await test('StreamingInputCall', zerosOf(2), zerosOf(3)), [
          { aggregatedPayloadSize: 5 },
        ]);
        assert.deepEqual(await test('FullDuplexCall', SIZES, SIZES), [1, 70_000, 1, 70_000].map(zerosOf));
        const vector = (...values) => ({
          tensors: [{ name: 'x', dtype: 'float32', shape: ['2'] }],
          attachment: Buffer.from(Float32Array.from(values).buffer).toString('base64'),
        });
        assert.deepEqual(await call('grpc.testing.Extras/Double', vector(1, -2)), [vector(2, -4)]);
        assert.deepEqual(await call('grpc.health.v1.Health/Check', {}), [{ status: 'SERVING' }]);
        await assert.rejects(
          test('UnaryCall', { responseStatus: { code: 5, message: '100% 蓝' } }),
          /Code: NotFound\n +Message: 100% 蓝\n/,
        );
      }
    },
  },
  {
    ...WITH_GRPCURL,
    name: 'By reflection: the services, the `attachment` field and a call',
    async run() {
      const address = await OUR_GRPC.serve();
      const shown = async (flags, ...args) =>
        (await succeeded(GRPCURL, ['-plaintext', ...flags, address, ...args])).stdout;
      assert.match(await shown([], 'list'), /^grpc\.testing\.Extras\ngrpc\.testing\.TestService$/m);
      assert.match(await shown([], 'describe', 'grpc.testing.Tensors'), /bytes attachment = 536870911;/);
      const reply = await shown(['-d', '{"responseSize":3}'], 'grpc.testing.TestService/UnaryCall');
      assert.deepEqual(JSON.parse(reply), zerosOf(3));
    },
  },
  presses('http'),
  presses('h2:grpc'),
  {
    ...WITH_PYTHON,
    name: 'The Python example and `StoreClient` exchange a model through `tensorwire serve`, bit for bit',
    async run() {
      const { address } = await served();
      const client = new StoreClient(address);
      defer(() => client.close());
      const assertHolds = async (model, expected) => {
        const { tensors } = await client.pull(model);
        assert.deepEqual(
          Array.from(tensors, ([name, tensor]) => [name, kept(tensor).equals(expected[name])]),
          Object.keys(expected).map((name) => [name, true]),
        );
      };
      const { stdout } = await succeeded(PYTHON, [EXAMPLE, address]);
      assert.equal(
        stdout,
        'fc.weight float32 (2048, 2048) True\nfc.bias float16 (2048,) True\nstep int64 () True\n',
      );
      await assertHolds('demo', {
        'fc.weight': Tensor.wrap(
          Float32Array.from({ length: 1 << 22 }, (_, index) => index),
          [2048, 2048],
        ),
        'fc.bias': Tensor.wrap(new Uint16Array(2048).fill(0x3c00), [2048], { dtype: 'float16' }),
        step: Tensor.wrap(BigInt64Array.of(100n), []),
      });

      // More tensors than one page lists, and one that is larger than a call may be.
      const model = {
        large: floats(70 << 20),
        empty: floats(0),
        mask: Tensor.wrap(Uint8Array.of(1, 0), [2], { dtype: 'bool' }),
      };
      for (let index = 0; index < 2000; index++) model[`${index}.`.padEnd(100, 'w')] = floats(0);
      await client.push('ours', model);
      const copy = `import runpy, grpc
example = runpy.run_path(${JSON.stringify(EXAMPLE)})
store = example["services"].TensorStoreStub(grpc.insecure_channel("${address}"))
example["push"](store, "copy", example["pull"](store, "ours"))`;
      await succeeded(PYTHON, ['-c', copy]);
      await assertHolds('copy', model);
    },
  },
];
