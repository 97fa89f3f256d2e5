// Zero copy, shown by what reaches a plain socket and by the kernel's count of resident memory. No test here
// reads the library's own counters.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { encodeVariable } from 'tensorwire/paddle';
import { encodeFrame } from 'tensorwire/wire';
import { defer, detach, failure, hex, kept, test, testUnless, until } from '../support/harness.js';
import { clientOf, rawServer } from '../support/network.js';
import { frame } from '../support/oracle.js';
import { runModule, startCliServer } from '../support/processes.js';

const MiB = 1 << 20;
const GiB = 1 << 30;

/** Starts a send that is too large for the kernel's buffers, to a peer that is not reading. */
async function stalledSend(options, buffer = new ArrayBuffer(48 * MiB)) {
  const server = await rawServer();
  const client = clientOf(server.address);
  const state = { client, bytes: new Uint8Array(buffer).fill(0x11), releases: 0 };
  const onRelease = () => state.releases++;
  state.outcome = client
    .send('w', Tensor.wrap(state.bytes, undefined, { dtype: 'int32' }), { onRelease, ...options })
    .catch((error) => error);
  state.peer = await server.accepted();
  await until(() => state.peer.socket.readableLength > 0 || client.traffic.sentBytes > 0);
  await sleep(100);
  return state;
}

test('a tensor changed after encoding shows the change in the frame', () => {
  const tensor = Tensor.wrap(Int32Array.of(1, 2));
  const { message, attachment } = encodeVariable('w', tensor);
  const wire = kept(encodeFrame({ meta: {}, message, attachment: kept(attachment) }));
  tensor.data[1] = 0x0d0c0b0a;
  assert.ok(hex(wire).endsWith('010000000a0b0c0d'));
});

test('during a stalled send the holder is live and a change reaches the wire; afterwards it is released once', async () => {
  const send = await stalledSend();
  assert.equal(send.releases, 0);
  send.bytes.fill(0x22, -MiB);
  const [{ attachment }] = await send.peer.frames(1);
  assert.ok(Buffer.from(attachment.subarray(12)).equals(send.bytes));
  await send.peer.write(frame({ correlation_id: 1 }));
  assert.equal(await send.outcome, undefined);
  send.client.close();
  await sleep(30);
  assert.equal(send.releases, 1);
});

test('a call that has timed out lets go of its memory, though its frame is unfinished', async () => {
  const send = await stalledSend({ timeoutMs: 300 });
  failure('TIMEOUT')(await send.outcome);
  await until(() => send.releases === 1);
  assert.ok((await send.peer.rest()).length < 48 * MiB);
});

test('closing releases the memory of a stalled send, once', async () => {
  const send = await stalledSend();
  send.client.close();
  failure('CLOSED')(await send.outcome);
  await sleep(30);
  assert.equal(send.releases, 1);
});

const TAKE_AWAY = {
  transferring: [undefined, (buffer) => new Uint8Array(detach(buffer)).fill(0x66)],
  shrinking: [new ArrayBuffer(48 * MiB, { maxByteLength: 48 * MiB }), (buffer) => buffer.resize(4)],
};

for (const [how, [buffer, takeAway]] of Object.entries(TAKE_AWAY)) {
  test(`${how} the buffer in mid-send gives an error and sends no foreign byte`, async () => {
    const send = await stalledSend({}, buffer);
    const bystander = send.client.notify('next', { maxRetries: 0 }).catch((error) => error);
    takeAway(send.bytes.buffer);
    globalThis.gc();
    const foreign = Buffer.alloc(48 * MiB, 0x66);
    const wire = await send.peer.rest();
    failure('BUFFER_DETACHED')(await send.outcome);
    failure('CONNECTION', /could not be finished/)(await bystander);
    const headSize = 12 + wire.readUInt32BE(4) - 48 * MiB;
    assert.ok(wire.length > headSize && wire.length < foreign.length);
    assert.ok(wire.subarray(headSize).equals(Buffer.alloc(wire.length - headSize, 0x11)));
    await until(() => send.releases === 1);
  });
}

const kilobytes = (pid, field) =>
  Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);

testUnless(!existsSync('/proc/self/status') && 'it reads /proc')(
  'sending 1 GiB adds under 16 MiB; receiving it peaks under 1.15 GiB',
  async () => {
    const server = await startCliServer('--max-body-size', String(2 * GiB - 1));
    defer(() => server.stop());
    const idle = kilobytes(server.child.pid, 'VmRSS');
    const { stdout, stderr } = await runModule(`import { readFileSync } from 'node:fs';
    import { Tensor } from 'tensorwire';
    import { VariableClient } from 'tensorwire/paddle';
    const kilobytes = ${kilobytes};
    const client = new VariableClient('${server.address}', { maxBodySize: 2 ** 31 - 1 });
    const tensor = Tensor.wrap(new Float32Array(${GiB / 4}).fill(1.5));
    const before = kilobytes('self', 'VmRSS');
    await client.send('w', tensor);
    const sending = kilobytes('self', 'VmHWM') - before;
    tensor.data.fill(0);
    await client.get('w', { into: tensor });
    const fetching = kilobytes('self', 'VmHWM') - before;
    console.log(JSON.stringify({ sending, fetching, same: Buffer.from(tensor.bytes.buffer).equals(Buffer.alloc(${GiB}, Buffer.from('0000c03f', 'hex'))) }));`);
    assert.equal(stderr, '');
    const { sending, fetching, same } = JSON.parse(stdout);
    const receiving = kilobytes(server.child.pid, 'VmHWM') - idle;
    console.log(`added KiB: sending ${sending}, fetching into ${fetching}, receiving ${receiving}`);
    assert.ok(same);
    assert.ok(sending * 1024 < 16 * MiB && fetching * 1024 < 16 * MiB);
    assert.ok(receiving * 1024 > 0.9 * GiB && receiving * 1024 < 1.15 * GiB);
  },
);

test.run();
