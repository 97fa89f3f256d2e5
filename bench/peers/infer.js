// Our client of the Open Inference Protocol, calling the `echo` model of test/interop/triton/server.py.
import { Tensor } from 'tensorwire';
import { InferenceClient } from 'tensorwire/inference';
import { drive } from './drive.js';

await drive({
  connect(address, values, { protocol }) {
    const client = new InferenceClient(address, { protocol });
    const shape = [1, values.length];
    const into = { out_FP32: Tensor.zeros('float32', shape) };
    return {
      echo: () =>
        client.infer('echo', { in_FP32: Tensor.wrap(values, shape) }, { outputs: ['out_FP32'], into }),
      contents: () => into.out_FP32.bytes,
      close: () => client.close(),
    };
  },
});
