// Real Paddle's processes, each killed when the current test ends.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { defer, scratchFolder } from '../../support/harness.js';
import { freePort } from '../../support/network.js';
import { run } from '../../support/processes.js';

const scriptPath = (name) => join(import.meta.dirname, name);

export function startScript({ python, env }, name, ...args) {
  const child = spawn(python, ['-u', scriptPath(name), ...args.map(String)], { env, cwd: scratchFolder() });
  const started = { child, output: '', exited: once(child, 'close') };
  child.stdout.on('data', (chunk) => (started.output += chunk));
  child.stderr.resume();
  defer(() => (child.kill('SIGKILL'), started.exited));
  return started;
}

/** Runs a script to its end, and returns what it printed. */
export async function runScript({ python, env }, name, args, input) {
  const { code, stdout, stderr } = await run(python, [scriptPath(name), ...args.map(String)], {
    env,
    input,
    cwd: scratchFolder(),
  });
  assert.equal(code, 0, stderr.slice(-3000));
  return stdout;
}

async function accepts(port) {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect').then(
    () => Boolean(socket.destroy()),
    () => false,
  );
}

export async function untilListening({ child }, port) {
  while (!(await accepts(port)))
    assert.equal(await sleep(100, child.exitCode), null, `the server for port ${port} has exited`);
}

/** Starts one server of `script` for each rank, and waits until all listen. */
export async function startCluster(paddle, count, script, ...leading) {
  const ports = [];
  while (ports.length < count) ports.push(...[await freePort()].filter((port) => !ports.includes(port)));
  const servers = ports.map((_, rank) => startScript(paddle, script, ...leading, rank, ...ports));
  for (const [rank, port] of ports.entries()) await untilListening(servers[rank], port);
  return { servers, ports, addresses: ports.map((port) => `127.0.0.1:${port}`) };
}
