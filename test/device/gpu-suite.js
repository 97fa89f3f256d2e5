// What holds on any GPU, and means nothing on the CPU.
import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { listGpus, memoryStats, Tensor } from 'tensorwire';
import { devicePointer, exportIpcHandle, importIpcHandle, wrapDevicePointer } from 'tensorwire/cuda';
import { encodeVariable } from 'tensorwire/paddle';
import { fails, succeeds } from '../support/commands.js';
import { failure, kept, until } from '../support/harness.js';
import { serverWithClient } from '../support/network.js';
import { runModule } from '../support/processes.js';
import { floats } from '../support/samples.js';
import { neighbour } from './double.js';
import { assertSame } from './suite.js';

const MiB = 1024 * 1024;
const device = 'cuda:0';

export function gpuSuite(test) {
  test('GPUs are listed, and one that is not there is refused everywhere', async () => {
    const gpus = listGpus();
    assert.equal(gpus[0].device, device);
    assert.ok(gpus[0].totalMemory > 2 ** 30);
    await succeeds(['devices'], new RegExp(`cuda:0 +${gpus[0].name}`));
    const missing = `cuda:${gpus.length}`;
    const refusal = failure('DEVICE', /the last GPU is cuda:\d/, { field: 'device', value: missing });
    assert.throws(() => Tensor.zeros('int8', [1], { device: missing }), refusal);
    await assert.rejects(floats(4).to(missing), refusal);
    await assert.rejects(serverWithClient({ device: missing }), refusal);
    await assert.rejects((await serverWithClient()).client.get('w', { device: missing }), refusal);
    await fails(1, ['serve', '--device', missing], /the last GPU is/);
  });

  test('the host cannot read it, and says what to do', async () => {
    const tensor = kept(await floats(24).to(device));
    for (const read of [
      () => tensor.data,
      () => tensor.bytes,
      () => tensor.convert('float16'),
      () => tensor.equals(tensor),
    ])
      assert.throws(read, failure('UNSUPPORTED', /copy it with to\("cpu"\)/));
    assert.equal(inspect(tensor), 'Tensor float32 [6] on cuda:0');
    const attachment = kept(encodeVariable('w', tensor).attachment);
    assert.ok(attachment.onDevice && attachment.intact && !kept(attachment.slice(0, 12)).onDevice);
    assert.throws(() => attachment.toBytes(), failure('UNSUPPORTED', /toHost/));
    assert.match(inspect(attachment), /36 bytes in 2 blocks/);
  });

  test('more than the GPU has is OUT_OF_MEMORY', () => {
    const size = listGpus()[0].totalMemory + 1;
    assert.throws(
      () => Tensor.zeros('uint8', [size], { device }),
      failure('OUT_OF_MEMORY', new RegExp(`${size} bytes`)),
    );
  });

  test('pinned tensors copy both ways, and so does every pair of GPUs', async () => {
    for (const size of [0, 8, 9 * MiB]) {
      const [there, back] = [0, 1].map(() => kept(Tensor.zeros('float32', [size / 4], { pinned: true })));
      assert.ok(there.data.every((value) => value === 0));
      await there.copyFrom(floats(size));
      let tensor = there;
      for (const gpu of [...listGpus(), ...listGpus()]) tensor = kept(await tensor.to(gpu.device));
      await back.copyFrom(tensor);
      assert.ok(back.equals(floats(size)));
    }
  });

  test('a send holds the memory after a dispose, and says when it has let go', async () => {
    const { client } = await serverWithClient();
    const tensor = await floats(30 * MiB).to(device);
    let released = false;
    const sent = client.send('w', tensor, { onRelease: () => (released = true) });
    tensor.dispose();
    assert.deepEqual([memoryStats().deviceBytes, released], [30 * MiB, false]);
    // This would take the same memory, had it been freed.
    (await floats(30 * MiB, 1).to(device)).dispose();
    await sent;
    await until(() => released && memoryStats().deviceBytes === 0);
    assert.ok(kept(await client.get('w')).equals(floats(30 * MiB)));
  });

  test("another library writes through our pointer; we wait for its stream, and keep its memory's owner", async () => {
    const [tensor, stream] = [kept(Tensor.zeros('uint8', [MiB], { device })), neighbour.newStream()];
    const pointer = await devicePointer(tensor);
    let released = 0;
    const options = {
      dtype: 'uint8',
      shape: [1000],
      device,
      stream,
      owner: tensor,
      onRelease: () => released++,
    };
    const inner = wrapDevicePointer(pointer + 24n, options);
    for (let byte = 1; byte <= 50; byte++) neighbour.fill(pointer, byte, MiB, stream);
    const copy = inner.to('cpu');
    inner.dispose();
    assert.deepEqual([...new Set((await copy).data)], [50]);
    await until(() => released === 1);
    await assertSame(tensor, Tensor.wrap(new Uint8Array(MiB).fill(50)), device);
  });

  test('a foreign pointer is checked', () => {
    const pointer = neighbour.allocate(4 * MiB);
    const wrap = (at, options) => () =>
      wrapDevicePointer(at, { dtype: 'float32', shape: [4], device, owner: null, ...options });
    assert.throws(
      wrap(pointer, { shape: [2 ** 29] }),
      failure('DEVICE', /do not fit an allocation/, { field: 'pointer' }),
    );
    assert.throws(wrap(4096n), failure('DEVICE', /pointer 0x1000 is not 16 bytes on cuda:0/));
    assert.throws(wrap(pointer + 1n), failure('INVALID_ARGUMENT', /multiple of 4/));
    assert.throws(wrap(Number(pointer)), failure('INVALID_ARGUMENT', /bigint/));
    assert.throws(wrap(pointer, { owner: undefined }), failure('INVALID_ARGUMENT', /owner/));
    assert.throws(wrap(pointer, { stream: 2n }), failure('INVALID_ARGUMENT', /stream/));
    assert.throws(wrap(pointer, { device: 'cpu' }), failure('INVALID_ARGUMENT', /must be a GPU/));
  });

  test('another process opens an IPC handle, from inside an allocation, and shares the memory', async () => {
    const whole = kept(await Tensor.wrap(Int32Array.of(1, 2, 3, 4)).to(device));
    const tail = kept(
      wrapDevicePointer((await devicePointer(whole)) + 8n, {
        dtype: 'int32',
        shape: [2],
        device,
        owner: whole,
      }),
    );
    const handle = await exportIpcHandle(tail);
    const { stdout, stderr } = await runModule(`
      import { Tensor } from 'tensorwire';
      import { importIpcHandle } from 'tensorwire/cuda';
      const handle = ${JSON.stringify(handle)};
      await importIpcHandle({ ...handle, shape: [2 ** 29] }).catch((error) => console.log(error.code));
      const tensor = await importIpcHandle(handle);
      console.log(String(await tensor.to('cpu')));
      await tensor.copyFrom(Tensor.wrap(Int32Array.of(7, 8)));
      tensor.dispose();`);
    assert.equal(stdout + stderr, 'DEVICE\nTensor int32 [2] [3, 4]\n');
    await assertSame(whole, Tensor.wrap(Int32Array.of(1, 2, 7, 8)), device);
    await assert.rejects(
      importIpcHandle({ ...handle, handle: 'ff' }),
      failure('INVALID_ARGUMENT', /64 bytes/),
    );
    await assert.rejects(
      importIpcHandle({ ...handle, handle: '00'.repeat(64) }),
      failure('DEVICE', /the IPC handle/),
    );
    await assert.rejects(exportIpcHandle(floats(4)), failure('INVALID_ARGUMENT', /on a GPU/));
  });

  test('an IPC handle shows nothing that its pooled allocation held before', async () => {
    const secret = await Tensor.wrap(new Uint8Array(4096).fill(7)).to(device);
    const reused = await devicePointer(secret);
    secret.dispose();
    const tensor = kept(await Tensor.wrap(Uint8Array.of(1, 2, 3)).to(device));
    assert.equal(await devicePointer(tensor), reused);
    const { stdout, stderr } = await runModule(`
      import { importIpcHandle } from 'tensorwire/cuda';
      const whole = await importIpcHandle({ ...${JSON.stringify(await exportIpcHandle(tensor))}, shape: [4096] });
      console.log((await whole.to('cpu')).data.filter(Boolean).join());
      whole.dispose();`);
    assert.equal(stdout + stderr, '1,2,3\n');
  });
}
