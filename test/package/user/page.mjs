// What a page does with the library. It runs in Node too, for comparison.
import { IOBuf, listGpus, SelectedRows, Tensor, TensorwireError } from 'tensorwire';
import { decodeSafetensors, decodeVariable, encodeSafetensors, encodeVariable } from 'tensorwire/codec';
import { encodeFrame, parseFrames } from 'tensorwire/wire';

const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');

function codeOf(action) {
  try {
    action();
  } catch (error) {
    return error instanceof TensorwireError ? error.code : String(error);
  }
}

export function look(file) {
  const { tensors, metadata } = decodeSafetensors(file);
  const weights = Tensor.zeros('float32', [100, 100], { lod: [[0, 40, 100]] });
  weights.data.forEach((_, index) => (weights.data[index] = index / 7));
  const rows = new SelectedRows(Tensor.wrap(Float64Array.of(1, 2), [2, 1]), [3, 1], 10);
  const frameOf = (variable, compressType) => {
    const meta = { request: { service: 'S', method: 'M' }, correlationId: 1n, checksumType: 1, compressType };
    return encodeFrame({ meta, ...encodeVariable('权重', variable) }).toBytes();
  };
  const [dense, sparse] = [frameOf(weights, 0), frameOf(rows, 1)].map((bytes) => {
    const [{ message, attachment }] = parseFrames(bytes);
    return decodeVariable(message, attachment);
  });
  return {
    tensors: Array.from(tensors, ([name, tensor]) => [name, tensor instanceof Tensor && tensor.dtype]),
    file: hex(encodeSafetensors(tensors, { metadata })),
    frame: hex(frameOf(weights, 0)),
    decoded: [dense.name, dense.value.equals(weights), String(sparse.value.rows)],
    line: hex(new IOBuf().appendCopy('é\r').appendRef(Uint8Array.of(10, 65)).cutUntil('\r\n').toBytes()),
    damaged: codeOf(() => decodeSafetensors(file.slice(0, -1))),
    lacking: [
      listGpus().length,
      codeOf(() => Tensor.zeros('int8', [1], { shared: true })),
      codeOf(() => frameOf(weights, 2)),
    ],
  };
}
