// Serves an ONNX model to Paddle Serving's clients, and writes the .prototxt that they need.
// Usage, after "npm install" in this folder: node serve.js MODEL.onnx CLIENT.prototxt [PORT]
import { writeFileSync } from 'node:fs';
import { InferenceSession, Tensor as OnnxTensor } from 'onnxruntime-node';
import { ServingServer } from 'tensorwire/paddle';

const [model, configPath, port = 9393] = process.argv.slice(2);
if (configPath === undefined) throw new Error('usage: node serve.js MODEL.onnx CLIENT.prototxt [PORT]');
const session = await InferenceSession.create(model);

const CODES = { int64: 0, float32: 1, int32: 2, float16: 5, uint8: 7, int8: 8, string: 20 };

/** A config's shape leaves the batch out, and has -1 where ONNX has a name. */
function variable(side, { name, type, shape }) {
  const sizes = shape.slice(1).map((size) => ` shape: ${typeof size === 'number' ? size : -1}`);
  return `${side}_var { name: "${name}" alias_name: "${name}" ${side}_type: ${CODES[type]}${sizes.join('')} }\n`;
}

const config = [
  ...session.inputMetadata.map((input) => variable('feed', input)),
  ...session.outputMetadata.map((output) => variable('fetch', output)),
].join('');
writeFileSync(configPath, config);

// Tensors pass both ways as { type, data, dims }, with no copy.
const server = new ServingServer(
  ({ inputs }) =>
    session.run(
      Object.fromEntries(
        Array.from(inputs, ([name, { type, data, dims }]) => [name, new OnnxTensor(type, data, dims)]),
      ),
    ),
  { config },
);
console.log(`listening on ${(await server.listen({ port: Number(port) })).address}`);
