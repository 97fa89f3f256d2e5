// Which of ThreadSanitizer's warnings fail `npm run test:tsan`.
import assert from 'node:assert/strict';
import { faultsIn } from '../../scripts/sanitizer-reports.js';
import { test } from '../support/harness.js';

const [OURS, NODE, TSAN] = ['/a b/Release/tensorwire.node', '/usr/bin/node', '/usr/lib/libtsan.so.2'];

const stack = (title, modules) =>
  `  ${title}:\n${modules.map((path, depth) => `    #${depth} (${path}+0x1f)\n`).join('')}\n`;

const race = (access, previous, location = 'heap block of size 8 allocated') =>
  `${'='.repeat(18)}\nWARNING: ThreadSanitizer: data race (pid=1)\n` +
  stack('Write of size 8 at 0x10 by thread T1', access) +
  stack('Previous read of size 8 at 0x10 by main thread', previous) +
  stack(`Location is ${location} by main thread`, [TSAN, OURS]) +
  stack('Thread T1 (tid=2, running) created by main thread at', [TSAN, OURS]) +
  `SUMMARY: ThreadSanitizer: data race\n${'='.repeat(18)}\n`;

test('a race fails if our code made either access, itself or through the runtime', () => {
  const races = [race([OURS, NODE], [NODE]), race([NODE], [TSAN, OURS, NODE])];
  assert.deepEqual(faultsIn(races.join('')), races);
});

test('a race within Node does not, even where we called Node', () => {
  assert.deepEqual(faultsIn(race([TSAN, NODE, OURS], [NODE]) + 'ThreadSanitizer: reported 1 warnings\n'), []);
});

test('a race on a descriptor fails only if both accesses are ours', () => {
  const [mixed, ours] = [NODE, OURS].map((other) => race([TSAN, OURS], [TSAN, other], 'file descriptor 9'));
  assert.deepEqual(faultsIn(mixed + ours), [ours]);
});

test('where the earlier access has no stack, it is taken for that of whoever opened the descriptor', () => {
  const ours = race([TSAN, OURS], [], 'file descriptor 9');
  const mixed = ours.replace(/(Location is.*\n.*\n.*\().*\+/, `$1${NODE}+`);
  assert.deepEqual(faultsIn(mixed + ours), [ours]);
});

test('anything else in the log fails, such as a sanitizer that could not start', () => {
  const fatal = 'FATAL: ThreadSanitizer: unexpected memory mapping 0x1000-0x2000\n';
  assert.deepEqual(faultsIn(race([NODE], [NODE]) + fatal), [fatal]);
});

test.run();
