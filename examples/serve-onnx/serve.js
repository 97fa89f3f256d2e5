// Serves an ONNX model to Triton's clients and to Paddle Serving's on one port, and writes the .prototxt that Paddle's need.
// Run "npm install" in this folder first.
import { writeFileSync } from 'node:fs';
import { parse } from 'node:path';
import { parseArgs } from 'node:util';
import { InferenceSession, Tensor as OnnxTensor } from 'onnxruntime-node';
import { BytesTensor, InferenceServer } from 'tensorwire/inference';

const USAGE =
  'usage: node serve.js MODEL.onnx [CLIENT.prototxt [PORT]] [--name NAME] [--max-batch-size N] [--max-wait-ms MS]';
const { values: flags, positionals } = parseArgs({
  options: {
    name: { type: 'string' },
    'max-batch-size': { type: 'string' },
    'max-wait-ms': { type: 'string', default: '2' },
  },
  allowPositionals: true,
});
const [path, configPath, port = 9393] = positionals;
if (path === undefined) throw new Error(USAGE);
const session = await InferenceSession.create(path);
const { inputMetadata, outputMetadata } = session;

/** ONNX has a name for each size that varies. */
const signatureOf = (tensors) =>
  Object.fromEntries(
    tensors.map(({ name, type, shape }) => [
      name,
      {
        dtype: type === 'string' ? 'bytes' : type,
        shape: shape?.map((size) => (typeof size === 'number' ? size : -1)),
      },
    ]),
  );

// Joining requests is right only where rows are independent, so it is the default only if the model calls them a batch.
const hasBatch = [...inputMetadata, ...outputMetadata].every(({ shape }) => /batch/i.test(shape?.[0]));
const maxBatchSize = Number(flags['max-batch-size'] ?? (hasBatch ? 64 : 0));

// Tensors of numbers pass both ways as they are, with no copy.
const feedOf = (value) =>
  value instanceof BytesTensor ? new OnnxTensor('string', value.texts(), value.shape) : value;

const name = flags.name ?? parse(path).name;
const server = new InferenceServer().addModel(name, {
  inputs: signatureOf(inputMetadata),
  outputs: signatureOf(outputMetadata),
  batching: maxBatchSize === 0 ? undefined : { maxBatchSize, maxWaitMs: Number(flags['max-wait-ms']) },
  run: (inputs, { outputs }) =>
    session.run(
      Object.fromEntries(Object.entries(inputs).map(([key, value]) => [key, feedOf(value)])),
      outputs,
    ),
});
try {
  const config = server.addServing(name);
  if (configPath) writeFileSync(configPath, config);
} catch (error) {
  if (error.code !== 'UNSUPPORTED') throw error;
  console.error(`Serving's clients are left out: ${error.message}`);
}
console.log(
  `model "${name}", ${maxBatchSize === 0 ? 'with no batching' : `in batches of up to ${maxBatchSize}`}`,
);
console.log(`listening on ${(await server.listen({ port: Number(port) })).address}`);
