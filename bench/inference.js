// The Open Inference Protocol: two clients of one real Triton, and what batching gains on a real model.
import { devNull } from 'node:os';
import { join } from 'node:path';
import {
  installOnnxExample,
  NO_ONNX_MODEL,
  NO_TRITON,
  tritonPython,
} from '../test/interop/triton/environment.js';
import { startOnnxExample, startTriton } from '../test/interop/triton/processes.js';
import { interleaved, measureClient, MiB, script } from './measure.js';

const TRITON_CLIENT = join(import.meta.dirname, 'peers/triton_client.py');

/** One call at a time, whose tensor comes back. GB/s counts it once, and `cpu` and `peakMiB` are the client's alone. */
function echo(name, bytes, protocol) {
  return {
    name,
    unit: 'GB/s',
    missing: NO_TRITON,
    peers: [{ name: 'tritonclient', target: 1.5 }],
    async samples({ runs, seconds }) {
      const clients = [
        script('infer.js', `--protocol=${protocol}`),
        [tritonPython().python, TRITON_CLIENT, protocol],
      ];
      const triton = await startTriton();
      const sample = (command) => measureClient(command, triton[protocol], { bytes, inFlight: 1 }, seconds);
      return interleaved(clients, runs, sample).finally(triton.stop);
    },
  };
}

/** 32 callers of examples/serve-onnx, over gRPC. A size of 0 turns its batching off. */
const embedding = (maxBatchSize) => async (seconds) => {
  installOnnxExample();
  const server = await startOnnxExample(
    process.env.TENSORWIRE_ONNX_MODEL,
    devNull,
    `--max-batch-size=${maxBatchSize}`,
  );
  const load = { bytes: 0, inFlight: 32 };
  return measureClient(script('embed.js'), server.address, load, seconds, [server.child.pid]).finally(
    server.stop,
  );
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
