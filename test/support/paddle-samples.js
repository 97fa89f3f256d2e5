// What the scripts in interop/paddle send, and so what the recordings in fixtures/paddle hold.
import { readFileSync } from 'node:fs';
import { SelectedRows, Tensor } from 'tensorwire';

export const PIPELINE_VARIABLES = {
  mask: Tensor.wrap(Uint8Array.of(1, 0, 1), [3], { dtype: 'bool' }),
  ids: Tensor.wrap(
    BigInt64Array.from({ length: 6 }, (_, index) => 2n ** 53n + BigInt(index)),
    [3, 2],
    { lod: [[0, 1, 3]] },
  ),
  'emb@GRAD': new SelectedRows(Tensor.wrap(Float32Array.of(1, 2, 3, 4), [2, 2]), [7, 2], 10),
  microbatch_id: Tensor.wrap(Float32Array.of(0)),
};

export const SERVING_CONFIG = /CONFIG = """([^]*?)"""/.exec(
  readFileSync(new URL('../interop/paddle/serving_predict.py', import.meta.url), 'utf8'),
)[1];

/** Not in the config's order, which the client has to restore. */
export const SERVING_FEED = {
  text: '你好',
  x: Tensor.wrap(Float32Array.of(1, 2, 3, 4), [2, 2]),
  words: Tensor.wrap(BigInt64Array.of(-1n, 2n ** 53n + 1n, 5n), [3, 1], { lod: [[0, 1, 3]] }),
  count: Tensor.wrap(Int32Array.of(-2, 7), [2, 1]),
  pixels: Tensor.wrap(Uint8Array.of(0, 128, 255)),
};
