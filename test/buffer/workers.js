// Worker threads that use the library, and the ways in which they end.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';

export const ENDINGS = ['returns', 'calls process.exit', 'is terminated'];
/** What `abandonTensors` has alive at once. */
export const ABANDONED = { count: 12, size: 1 << 18 };

/** Runs `body`, which must be self-contained, with the modules' exports, the data and a way to post back. */
export function inWorker(body, data) {
  const modules = JSON.stringify(
    ['tensorwire', 'tensorwire/paddle', 'tensorwire/transfer'].map((name) => import.meta.resolve(name)),
  );
  const source = `const { workerData, parentPort } = require('node:worker_threads');
    Promise.all(${modules}.map((url) => import(url)))
      .then((all) => (${body})(Object.assign({}, ...all), workerData, (...args) => parentPort.postMessage(...args)));`;
  return new Worker(source, { eval: true, workerData: data });
}

function abandon({ IOBuf, Tensor }, { count, size, options, ending }, post) {
  const tensors = Array.from({ length: count }, () => Tensor.zeros('uint8', [size], options));
  globalThis.held = [tensors.pop()];
  if (!options.device) {
    const buf = new IOBuf().appendRef(tensors.pop().data).appendCopy('x');
    globalThis.held.push(buf, buf.views());
  }
  tensors.length = 0;
  // The second waits for the first's sweep, which would otherwise race with the worker's end.
  globalThis.gc();
  globalThis.gc();
  if (ending === 'calls process.exit') process.exit();
  if (ending === 'is terminated') for (post('spinning'); ;);
}

/**
 * Runs a worker that makes tensors with these options and ends without disposing of any. One it still holds, one
 * is in an IOBuf and its views, and the rest have only just been collected.
 */
export async function abandonTensors(options, ending) {
  const worker = inWorker(abandon, { ...ABANDONED, options, ending });
  worker.on('message', () => worker.terminate());
  assert.deepEqual(await once(worker, 'exit'), [ending === 'is terminated' ? 1 : 0]);
}
