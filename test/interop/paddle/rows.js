// What is shown against real Paddle. docs/compatibility.md lists the same rows, which a test checks.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Tensor } from 'tensorwire';
import { readTensors } from 'tensorwire/files';
import {
  encodeVariables,
  placeVariables,
  PsClient,
  SendAndRecvServer,
  ServingClient,
  ServingServer,
} from 'tensorwire/paddle';
import { parseFrames } from 'tensorwire/wire';
import { root, run as runTool } from '../../../scripts/tools.js';
import { fileOf, scratch, sha256, succeeds } from '../../support/commands.js';
import { defer, failure, hex, kept, scratchFolder, until } from '../../support/harness.js';
import { recorder } from '../../support/network.js';
import { PIPELINE_VARIABLES, SERVING_CONFIG, SERVING_FEED } from '../../support/paddle-samples.js';
import { run, startServer } from '../../support/processes.js';
import { seeded } from '../../support/random.js';
import { gate, listening } from '../../support/rpc.js';
import {
  fluidPython,
  NO_FLUID,
  NO_NAMESPACE,
  NO_PADDLE,
  NO_SERVING,
  paddlePython,
  servingPython,
} from './environment.js';
import { fluidJob } from './fluid-job.js';
import { runScript, startCluster, startScript } from './processes.js';

const portOf = (address) => address.split(':')[1];

async function cluster(options) {
  const started = await startCluster(paddlePython(), 2, 'ps_server.py');
  await until(() => started.servers[0].output.includes('service_param'));
  const client = new PsClient(started.addresses, { tables: started.servers[0].output, ...options });
  defer(() => client.close());
  return { ...started, client };
}

const valuesOf = async (pulled) => [...kept(await pulled).data];

/** Keys of every size with repeats, and for each a gradient whose sums are exact in float32. */
function sparseCase(count, width) {
  const random = seeded(6);
  const distinct = [2n ** 63n, 2n ** 64n - 1n, 0n, ...new BigUint64Array(random.bytes(8 * count).buffer)];
  const keys = [...distinct, ...Array.from({ length: count }, () => random.pick(distinct))];
  const gradients = Float32Array.from({ length: keys.length * width }, () => random.below(9) / 8 - 0.5);
  const sums = new Map(distinct.map((key) => [key, Array(width).fill(0)]));
  for (const [index, value] of gradients.entries())
    sums.get(keys[Math.floor(index / width)])[index % width] += value;
  return { keys, gradients, sums };
}

const paddleRow = (name, run, more) => ({
  name,
  peer: 'paddlepaddle 2.6.2',
  obstacle: NO_PADDLE,
  prepare: paddlePython,
  run,
  ...more,
});
const servingRow = (name, run, more) => ({
  name,
  peer: 'paddle-serving-client 0.9.0',
  obstacle: NO_SERVING,
  prepare: servingPython,
  run,
  ...more,
});
const fluidRow = (name, job) => ({
  name,
  peer: 'paddlepaddle 1.8.5',
  obstacle: NO_FLUID,
  prepare: fluidPython,
  run: () => fluidJob(job),
});

/** As Serving exports one: `image` is [-1, 3, -1, -1], and `words` has a LoD. */
const HTTP_CONFIG = ['feed', 'fetch']
  .map(
    (side) => `
      ${side}_var { name: "${side}_0" alias_name: "image" ${side}_type: 1 shape: 3 }
      ${side}_var { name: "${side}_1" alias_name: "words" ${side}_type: 0 shape: -1 is_lod_tensor: true }
      ${side}_var { name: "${side}_2" alias_name: "count" ${side}_type: 2 shape: 1 }
      ${side}_var { name: "${side}_3" alias_name: "text" ${side}_type: 20 shape: 1 }`,
  )
  .join('');

async function savedModels(environment, count) {
  const folder = scratchFolder();
  const models = Object.entries(JSON.parse(await runScript(environment, 'saved_models.py', [folder])));
  assert.equal(models.length, count);
  for (const [path, expected] of models) {
    const tensors = await readTensors(join(folder, path), { onWarning: assert.fail });
    const found = Array.from(tensors, ([name, { shape, bytes }]) => [name, [shape, sha256(bytes)]]);
    assert.deepEqual(Object.fromEntries(found), expected, path);
  }
}

export const PADDLE_ROWS = [
  {
    ...fluidRow(
      'Saved parameters get their names, from one combined file or a file for each, under the usual file names',
    ),
    run: () => savedModels(fluidPython(), 5),
  },
  paddleRow(
    'Saved parameters get their names, with RNNs, buffers, a renamed file, or two methods in one file',
    () => savedModels(paddlePython(), 4),
  ),
  fluidRow("A `FluidTrainer` trains dense parameters on Paddle's server", {
    trainers: ['ours'],
    servers: ['paddle'],
  }),
  fluidRow("Two `FluidTrainer`s train sparse, split parameters on two of Paddle's servers", {
    trainers: ['ours', 'ours'],
    servers: ['paddle', 'paddle'],
    sparse: true,
    split: true,
  }),
  fluidRow("Paddle's trainer trains sparse parameters on a `FluidServer`", {
    trainers: ['paddle'],
    servers: ['ours'],
    sparse: true,
  }),
  fluidRow(
    "Two of Paddle's trainers train sparse parameters on two `FluidServer`s, one of which has nothing to fetch",
    {
      trainers: ['paddle', 'paddle'],
      servers: ['ours', 'ours'],
      sparse: true,
    },
  ),
  fluidRow('A trainer and a server of each kind train sparse, split parameters', {
    trainers: ['paddle', 'ours'],
    servers: ['paddle', 'ours'],
    sparse: true,
    split: true,
  }),
  fluidRow("A trainer and a server of each kind, with tensorwire's first, train dense, split parameters", {
    trainers: ['ours', 'paddle'],
    servers: ['ours', 'paddle'],
    split: true,
  }),
  paddleRow(
    'On two parameter servers, dense and sparse pushes give what SGD predicts, and the other commands work',
    async () => {
      // Small, so that every sparse call is cut into batches.
      const { client, servers, addresses } = await cluster({ maxBodySize: 20_000 });
      const ramp = Float32Array.from({ length: 10 }, (_, index) => index);
      await client.pushDense('w', ramp);
      assert.deepEqual(
        await valuesOf(client.pullDense('w')),
        [...ramp].map((value) => 1 - value / 2),
      );
      await client.setDense(0, ramp);
      assert.deepEqual(await valuesOf(client.pullDense(0)), [...ramp]);

      const { keys, gradients, sums } = sparseCase(3000, 4);
      // Paddle's first push of a key updates only its first weight.
      const after = (pushes) =>
        keys.flatMap((key) =>
          sums.get(key).map((sum, column) => 0 - (sum / 2) * (pushes - Math.min(column, 1)) + 0),
        );
      const rows = async (options) =>
        (await valuesOf(client.pullSparse(1, keys, options))).map((value) => value + 0);
      for (const pushes of [1, 2]) {
        await client.pushSparse(1, keys, gradients);
        assert.deepEqual(await rows({ training: pushes === 1 }), after(pushes));
      }
      const statistics = await client.statistics(1);
      const onFirst = [...sums.keys()].filter((key) => key % 10n < 5n).length;
      assert.deepEqual([statistics.keys, statistics.servers[0].keys], [BigInt(sums.size), BigInt(onFirst)]);
      await succeeds(
        ['ps', addresses.join(), 'lookup', 1, keys[1], '--config', fileOf(servers[0].output)],
        new RegExp(`^${keys[1]}: \\[${after(2).slice(4, 8).join(', ')}\\]\n$`),
      );

      const folder = scratchFolder();
      await client.save(folder, { table: 1 });
      await client.save(folder, { table: 0 });
      assert.deepEqual(readdirSync(folder).sort(), ['000', '001']);
      await Promise.all([client.pushSparse(1, keys, gradients), client.pushDense(0, ramp)]);
      assert.deepEqual(await rows(), after(3));
      await Promise.all([0, 1].map((table) => client.load(folder, { table })));
      assert.deepEqual([await rows(), await valuesOf(client.pullDense(0))], [after(2), [...ramp]]);

      await client.barrier();
      await assert.rejects(client.clear(1), failure('UNSUPPORTED', /still has \d+ keys/));
      await client.shrink(1);
      await client.stop();
      assert.deepEqual(await Promise.all(servers.map(async ({ exited }) => (await exited)[0])), [0, 0]);
    },
  ),
  paddleRow('A geo table, and a table with `CtrCommonAccessor`', async () => {
    const { client, addresses } = await cluster();
    const other = new PsClient(addresses, { tables: client.tables, clientId: 1 });
    defer(() => other.close());
    const keys = [5n, 2n ** 63n + 2n];
    await client.setSparse(3, keys, Float32Array.of(1, 2, 3, 4));
    await client.pushSparse(3, [...keys, 5n], Float32Array.of(1, 1, 10, 10, 1, 1));
    const { keys: changed, values } = await other.pullGeo(3);
    assert.deepEqual(
      [[...changed], [...values.data]],
      [
        [keys[1], 5n],
        [13, 14, 3, 4],
      ],
    );
    assert.deepEqual(
      [(await other.pullGeo(3)).keys.length, await valuesOf(client.pullSparse(3, keys))],
      [0, [3, 4, 13, 14]],
    );
    for (let count = 0; count < 2; count++) await client.pushSparse(4, [9n], Float32Array.of(3, 1, 1, 2, 4));
    assert.deepEqual(await valuesOf(client.pullSparse(4, [9n])), [6, 2, -1, -1, -2]);
  }),
  paddleRow(
    "With tables read from a fleet server's log, Paddle's trainer and `PsClient` see the same rows after a push",
    async () => {
      const { code, stderr } = await run('unshare', [
        '-rn',
        'sh',
        '-c',
        'ip link set lo up && exec "$0" "$1"',
        process.execPath,
        join(import.meta.dirname, 'fleet.js'),
      ]);
      assert.equal(code, 0, stderr);
    },
    { obstacle: NO_PADDLE || NO_NAMESPACE },
  ),
  paddleRow(
    'The output of the `send_and_recv` operator decodes to its tensors, which encode to the same bytes',
    async () => {
      const arrived = gate();
      const { address, relayed } = await recorder(
        await listening(new SendAndRecvServer({ forward: arrived.open })),
      );
      const script = startScript(paddlePython(), 'send_and_recv.py', portOf(address));
      await Promise.race([arrived, script.exited]);
      const { variables } = await arrived;
      assert.deepEqual(
        [...variables].map(([name, variable]) => [name, variable.equals(PIPELINE_VARIABLES[name])]),
        Object.keys(PIPELINE_VARIABLES).map((name) => [name, true]),
      );
      script.child.kill('SIGKILL');
      const [theirs] = parseFrames((await relayed).client);
      const ours = encodeVariables('forward', variables);
      assert.deepEqual(
        [hex(ours.message), hex(kept(ours.attachment))],
        [hex(theirs.message), hex(kept(theirs.attachment))],
      );
    },
  ),
  paddleRow("Variables are split as Paddle's transpiler splits them", async () => {
    const random = seeded(3);
    const cases = Array.from({ length: 500 }, () => [
      Array.from({ length: 1 + random.below(3) }, (_, axis) => 1 + random.below(axis ? 90 : 30_000)),
      1 + random.below(9),
    ]);
    const theirs = JSON.parse(
      await runScript(paddlePython(), 'split_variables.py', [], JSON.stringify(cases)),
    );
    assert.deepEqual(
      cases.map(([shape, servers]) => placeVariables({ w: shape }, servers).w.map(({ rows }) => rows)),
      theirs,
    );
  }),
  servingRow(
    "Serving's client gets correct answers from `ServingServer`, and `ServingClient` sends the same request",
    async () => {
      const predict = ({ inputs }) => {
        for (const alias of ['x', 'words', 'count', 'pixels'])
          assert.ok(inputs.get(alias).equals(SERVING_FEED[alias]), alias);
        assert.deepEqual(inputs.get('text').data, [SERVING_FEED.text]);
        return {
          y: Tensor.wrap(
            inputs.get('x').data.map((value) => value / 2),
            [2, 2],
          ),
          label: Tensor.wrap(inputs.get('words').data),
        };
      };
      const target = await listening(new ServingServer(predict, { config: SERVING_CONFIG }));
      const [theirs, ours] = [await recorder(target), await recorder(target)];
      assert.equal(
        await runScript(servingPython(), 'serving_predict.py', [portOf(theirs.address)]),
        '{"y": [[0.5, 1.0], [1.5, 2.0]], "label": [-1, 9007199254740993, 5]}\n',
      );
      const client = new ServingClient(ours.address, { config: SERVING_CONFIG });
      await client.predict(SERVING_FEED, { fetch: ['y', 'label'] }).finally(() => client.close());
      const [a, b] = await Promise.all(
        [ours, theirs].map(async ({ relayed }) => hex(parseFrames((await relayed).client)[0].message)),
      );
      assert.equal(a, b);
    },
  ),
  servingRow(
    "Serving's `HttpClient` gets correct answers in protobuf and JSON, with and without gzip, and over gRPC",
    async () => {
      const calls = [];
      const echo = ({ inputs }, { protocol, contentType }) => (
        calls.push(`${protocol} ${contentType}`),
        inputs
      );
      const address = await listening(new ServingServer(echo, { config: HTTP_CONFIG }));
      const printed = await runScript(servingPython(), 'serving_http.py', [
        portOf(address),
        fileOf(HTTP_CONFIG),
      ]);
      const outputs = {
        image: [Array.from({ length: 144 }, (_, index) => index / 4).join(' '), '1 3 8 6'],
        words: ['-1 9007199254740993 5', '3 1', '0 1 3'],
        count: ['-2 7', '2 1'],
        text: ['你好', '1'],
      };
      const [plain, gzip] = [null, 'gzip'].map((coding) => ({ outputs, codings: [coding, coding] }));
      assert.deepEqual(JSON.parse(printed), {
        protobuf: plain,
        'protobuf, gzip': gzip,
        JSON: plain,
        'JSON, gzip': gzip,
        gRPC: { outputs, codings: [] },
      });
      assert.deepEqual(calls, [
        'http protobuf',
        'http protobuf',
        'http json',
        'http json',
        'h2:grpc protobuf',
      ]);
    },
  ),
  servingRow(
    "The ONNX example gives Serving's client and `ServingClient` the results of onnxruntime for all-MiniLM-L6-v2",
    async () => {
      const [folder, config, model] = [
        join(root, 'examples/serve-onnx'),
        scratch('client.prototxt'),
        process.env.TENSORWIRE_ONNX_MODEL,
      ];
      const server = await startServer(process.execPath, [join(folder, 'serve.js'), model, config, '0']);
      defer(() => server.stop());
      const feed = {
        input_ids: [[101, 7592, 2088, 102]],
        attention_mask: [[1, 1, 1, 1]],
        token_type_ids: [[0, 0, 0, 0]],
      };
      const onnx = await import(join(folder, 'node_modules/onnxruntime-node/dist/index.js'));
      const inputs = Object.fromEntries(
        Object.entries(feed).map(([name, [ids]]) => [
          name,
          new onnx.Tensor('int64', BigInt64Array.from(ids, BigInt), [1, 4]),
        ]),
      );
      const expected = [
        ...(await (await onnx.InferenceSession.create(model)).run(inputs)).last_hidden_state.data,
      ];
      const client = new ServingClient(server.address, { config: readFileSync(config, 'utf8') });
      const { outputs } = await client.predict(inputs).finally(() => client.close());
      assert.deepEqual([expected.length, [...outputs.get('last_hidden_state').data]], [4 * 384, expected]);
      assert.deepEqual(
        JSON.parse(
          await runScript(
            servingPython(),
            'serving_embed.py',
            [portOf(server.address), config],
            JSON.stringify(feed),
          ),
        ).flat(2),
        expected,
      );
    },
    {
      obstacle:
        NO_SERVING ||
        (!process.env.TENSORWIRE_ONNX_MODEL && 'TENSORWIRE_ONNX_MODEL does not name that model'),
      prepare: () => [servingPython(), runTool('npm', ['install', '--prefix', 'examples/serve-onnx'])],
    },
  ),
];
