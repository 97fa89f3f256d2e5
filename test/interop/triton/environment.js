// Sets real Triton, its client and onnxruntime up from their registries.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { hasCommand, root, run } from '../../../scripts/tools.js';
import { cached, conda, pip, pythonOf } from '../environments.js';

/** Triton's Python backend loads the interpreter as a library. */
const python = pythonOf(
  '3.11',
  'os.path.exists(sysconfig.get_config_var("LIBDIR") + "/libpython3.11.so.1.0")',
);

export const NO_TRITON =
  ((process.platform !== 'linux' || process.arch !== 'x64') && "Triton's wheel is for Linux on x86-64") ||
  (!python && !hasCommand('micromamba') && 'it needs Python 3.11 with venv and libpython, or micromamba');
export const NO_ONNX_MODEL =
  !process.env.TENSORWIRE_ONNX_MODEL && "TENSORWIRE_ONNX_MODEL does not name all-MiniLM-L6-v2's model.onnx";

export function tritonPython() {
  const folder = cached('triton-2.51.0', (prefix) => {
    if (python) run(python, ['-m', 'venv', prefix]);
    else conda(prefix, 'python=3.11', 'pip');
    pip(prefix, 'nvidia-pytriton==0.7.0', 'tritonclient[all]==2.75.0', 'onnxruntime==1.32.0');
  });
  return { python: join(folder, 'bin/python'), env: process.env };
}

export const ONNX_EXAMPLE = join(root, 'examples/serve-onnx');
export const ONNXRUNTIME = join(ONNX_EXAMPLE, 'node_modules/onnxruntime-node/dist/index.js');

export function installOnnxExample() {
  if (!existsSync(ONNXRUNTIME)) run('npm', ['install', '--prefix', ONNX_EXAMPLE]);
}
