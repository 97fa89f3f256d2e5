// The Open Inference Protocol: two clients of one real Triton, and what batching gains on a real model.
import { devNull } from 'node:os';
import {
  installOnnxExample,
  NO_ONNX_MODEL,
  NO_TRITON,
  tritonPython,
} from '../test/interop/triton/environment.js';
import { startOnnxExample, startTriton } from '../test/interop/triton/processes.js';
import { MiB, peerFile, script } from './measure.js';
import { race, races } from './race.js';

/** One call at a time, whose tensor comes back. GB/s counts it once, and the CPU and memory are the client's alone. */
function echo(name, bytes, protocol) {
  return {
    name,
    unit: 'GB/s',
    missing: NO_TRITON,
    peers: [{ name: 'tritonclient', target: 1.5 }],
    async samples(options) {
      const commands = [
        script('infer.js', `--protocol=${protocol}`),
        [tritonPython().python, peerFile('triton_client.py'), protocol],
      ];
      const triton = await startTriton();
      const clients = commands.map((command) => ({ command, address: triton[protocol] }));
      return races(clients, { bytes, inFlight: 1, action: 'echo' }, options).finally(triton.stop);
    },
  };
}

/** 32 callers of examples/serve-onnx, over gRPC. A size of 0 turns its batching off. */
const embedding = (maxBatchSize) => async (seconds) => {
  installOnnxExample();
  const { address, stop } = await startOnnxExample(
    process.env.TENSORWIRE_ONNX_MODEL,
    devNull,
    `--max-batch-size=${maxBatchSize}`,
  );
  const load = { bytes: 0, inFlight: 32 };
  const [figures] = await race([{ command: script('embed.js'), address }], load, { seconds }).finally(stop);
  return figures;
};

export const INFERENCE = [
  ...[1, 16].flatMap((size) => [
    echo(`infer-${size}MiB`, size * MiB, 'grpc'),
    echo(`infer-${size}MiB-http`, size * MiB, 'http'),
  ]),
  {
    name: 'batching',
    unit: 'sentences/s',
    missing: NO_ONNX_MODEL,
    ours: embedding(32),
    peers: [{ name: 'unbatched', sample: embedding(0) }],
  },
];
