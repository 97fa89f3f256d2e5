// Real Triton, its Python client and the ONNX example, as processes.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePort } from '../../support/network.js';
import { run, startServer } from '../../support/processes.js';
import { ONNX_EXAMPLE, tritonPython } from './environment.js';

const scriptPath = (name) => join(import.meta.dirname, name);

/** Starts Triton with the models of server.py. Gives its `http` and `grpc` addresses, and `stop`. */
export async function startTriton() {
  const ports = new Set();
  while (ports.size < 2) ports.add(await freePort());
  const [http, grpc] = [...ports].map((port) => `127.0.0.1:${port}`);
  const child = spawn(tritonPython().python, [scriptPath('server.py'), ...[...ports].map(String)]);
  let log = '';
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (chunk) => (log = (log + chunk).slice(-3000)));
  // SIGKILL would end only the script, and leave Triton running.
  const end = () => child.kill('SIGTERM');
  process.on('exit', end);
  const exited = once(child, 'exit').finally(() => process.off('exit', end));
  const isReady = () =>
    fetch(`http://${http}/v2/health/ready`).then(
      ({ ok }) => ok,
      () => false,
    );
  while (!(await isReady()))
    assert.equal(await sleep(100, child.exitCode), null, `Triton has exited: ${log}`);
  return { http, grpc, stop: () => (end(), exited) };
}

/** Runs a script of this folder to its end, and returns what it printed. */
export async function runScript(name, args, input) {
  const { code, stdout, stderr } = await run(tritonPython().python, [scriptPath(name), ...args.map(String)], {
    input,
  });
  assert.equal(code, 0, stdout + stderr.slice(-3000));
  return stdout;
}

/** `config` is where it writes the .prototxt for Serving's clients. */
export const startOnnxExample = (model, config, ...flags) =>
  startServer(process.execPath, [join(ONNX_EXAMPLE, 'serve.js'), model, config, '0', ...flags]);
