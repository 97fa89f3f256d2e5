// Drives peer.py. One process does the work of every row, since Python is slow to start. schema.js describes a peer.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

export const PYTHON = process.env.TENSORWIRE_PYTHON;
export const NO_PYTHON = !PYTHON && 'TENSORWIRE_PYTHON does not name a Python with grpcio';

/** Protobuf's JSON has bytes as base64. */
const BYTES_FIELDS = ['body', 'attachment'];

function encoded(value) {
  if (value instanceof Uint8Array) return Buffer.from(value).toString('base64');
  if (Array.isArray(value)) return value.map(encoded);
  if (typeof value !== 'object') return value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, encoded(member)]));
}

let running;

function start() {
  // It ends when its input does.
  const child = spawn(PYTHON, [join(import.meta.dirname, 'peer.py')], {
    stdio: ['pipe', 'pipe', 'inherit'],
    env: { GRPC_VERBOSITY: 'error', ...process.env },
  });
  return { child, lines: createInterface(child.stdout)[Symbol.asyncIterator]() };
}

async function ask(command, details) {
  const { child, lines } = (running ??= start());
  child.stdin.write(`${JSON.stringify([command, encoded(details)])}\n`);
  const { value, done } = await lines.next();
  if (done) running = undefined;
  assert.ok(!done, 'peer.py has exited');
  return JSON.parse(value, (key, text) => (BYTES_FIELDS.includes(key) ? Buffer.from(text, 'base64') : text));
}

export const GRPCIO = {
  name: 'grpcio',
  obstacle: NO_PYTHON,
  serve: (keys = {}) => ask('serve', keys),
  connect: (address, ca) => (order) => ask('obey', { address, ca, ...order }),
};
