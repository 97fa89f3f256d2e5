// Gives a GPU tensor to a Python process with no copy. Usage: node give.js [PYTHON]
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Tensor } from 'tensorwire';
import { exportIpcHandle } from 'tensorwire/cuda';

const tensor = await Tensor.wrap(Float32Array.of(1, 2, 3, 4, 5, 6), [2, 3]).to('cuda:0');
const handle = JSON.stringify(await exportIpcHandle(tensor));
const { stdout } = await promisify(execFile)(process.argv[2] ?? 'python3', [
  join(import.meta.dirname, 'take.py'),
  handle,
]);
console.log(stdout.trim());
// Only now that the other process has closed the handle.
tensor.dispose();
