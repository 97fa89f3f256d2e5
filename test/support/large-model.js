// A generated model that is larger than its sender's memory, through the commands and back.
import assert from 'node:assert/strict';
import { createCipheriv, createHash } from 'node:crypto';
import {
  closeSync,
  createReadStream,
  openSync,
  readdirSync,
  readSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { CLI, run } from './processes.js';
import { safetensorsBytes } from './safetensors.js';

const MiB = 1 << 20;
const METADATA = { format: 'pt', note: 'generated' };

/** Writes a shard for each list of sizes in MiB, and their index. Returns each tensor's SHA-256. */
export function generateModel(folder, shards) {
  const noise = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16));
  const [digests, places] = [{}, {}];
  for (const [index, sizes] of shards.entries()) {
    const file = `model-0000${index + 1}-of-0000${shards.length}.safetensors`;
    let end = 0;
    const tensors = sizes.map((size, at) => [
      `layers.${index}.${at}`,
      { dtype: 'BF16', shape: [size, MiB / 2], data_offsets: [end, (end += size * MiB)] },
    ]);
    const fd = openSync(join(folder, file), 'w');
    writeSync(fd, safetensorsBytes({ __metadata__: METADATA, ...Object.fromEntries(tensors) }));
    for (const [name, { shape }] of tensors) {
      const hash = createHash('sha256');
      for (let row = 0; row < shape[0]; row++) {
        const bytes = noise.update(Buffer.alloc(MiB));
        hash.update(bytes);
        writeSync(fd, bytes);
      }
      [digests[name], places[name]] = [`BF16 ${shape} ${hash.digest('hex')}`, file];
    }
    closeSync(fd);
  }
  writeFileSync(join(folder, 'model.safetensors.index.json'), JSON.stringify({ weight_map: places }));
  return digests;
}

/** Reads the safetensors files of a folder without our own reader. */
export async function assertModelIn(folder, digests) {
  const found = {};
  for (const file of readdirSync(folder).filter((name) => name.endsWith('.safetensors'))) {
    const [path, head] = [join(folder, file), Buffer.alloc(MiB)];
    const fd = openSync(path);
    readSync(fd, head);
    closeSync(fd);
    const data = 8 + head.readUInt32LE();
    const { __metadata__: metadata, ...tensors } = JSON.parse(head.subarray(8, data));
    assert.deepEqual(metadata, METADATA);
    for (const [name, { dtype, shape, data_offsets: range }] of Object.entries(tensors)) {
      const hash = createHash('sha256');
      const bounds = { start: data + range[0], end: data + range[1] - 1, highWaterMark: MiB };
      for await (const chunk of createReadStream(path, bounds)) hash.update(chunk);
      found[name] = `${dtype} ${shape} ${hash.digest('hex')}`;
    }
  }
  assert.deepEqual(found, digests);
}

/** Runs a command that must succeed. Gives its output, and the most MiB that it had resident. */
export async function measured(...args) {
  const report = `data:text/javascript,import { readFileSync } from 'node:fs';
    process.on('exit', () => console.error(readFileSync('/proc/self/status', 'utf8')))`;
  const { code, stdout, stderr } = await run(process.execPath, ['--import', report, CLI, ...args], {
    timeout: 900_000,
  });
  assert.equal(code, 0, stderr);
  return { stdout, peakMiB: Math.round(/VmHWM:\s*(\d+)/.exec(stderr)[1] / 1024) };
}
