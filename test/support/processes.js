import { readFileSync } from 'node:fs';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { root } from '../../scripts/tools.js';

export const CLI = join(root, 'bin/tensorwire.js');

/** Runs a program to its end. Never rejects for a failing exit code. */
export async function run(file, args, { input = '', ...options } = {}) {
  const child = spawn(file, args, { timeout: 120_000, ...options });
  const output = [child.stdout, child.stderr].map((stream) => stream.toArray());
  // A program may exit without reading its input.
  child.stdin.on('error', () => {}).end(input);
  const [code, signal] = await once(child, 'close');
  const [bytes, errors] = (await Promise.all(output)).map((chunks) => Buffer.concat(chunks));
  return { code: code ?? signal, stdout: bytes.toString(), stderr: errors.toString(), bytes };
}

export const cli = (args, options) => run(process.execPath, [CLI, ...args.map(String)], options);

/** Runs module source in a Node of its own, in which 'tensorwire' resolves. */
export const runModule = (source, flags = []) =>
  run(process.execPath, [...flags, '--input-type=module', '--eval', source], { cwd: root });

/** Starts a program that prints `listening on ADDRESS`. It is killed when this process exits, if not before. */
export async function startServer(file, args, options = {}) {
  const child = spawn(file, args, { stdio: ['ignore', 'pipe', 'pipe'], ...options });
  const kill = () => child.kill('SIGKILL');
  process.on('exit', kill);
  let stderr = '';
  child.stderr.on('data', (chunk) => (stderr += chunk));
  const closed = once(child, 'close').finally(() => process.off('exit', kill));
  for await (const line of createInterface(child.stdout)) {
    const address = /^listening on (\S+)$/.exec(line)?.[1];
    if (address === undefined) continue;
    child.stdout.resume();
    const stop = async (signal = 'SIGKILL') => {
      child.kill(signal);
      const [code] = await closed;
      return { code, stderr };
    };
    return { address, child, stop };
  }
  await closed;
  throw new Error(`${file} did not start: ${stderr}`);
}

export const startCliServer = (...flags) =>
  startServer(process.execPath, [CLI, 'serve', '--port', '0', ...flags]);

/** The most bytes that a process has had resident. */
export const peakResident = (pid) =>
  1024 * /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
