// What holds on every device. cpu.test.js, double.test.js and gpu.test.js run it.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { memoryStats, SelectedRows, Tensor, toHost } from 'tensorwire';
import { readTensors, writeTensors } from 'tensorwire/files';
import * as paddle from 'tensorwire/paddle';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { Rendezvous } from 'tensorwire/transfer';
import { encodeFrame } from 'tensorwire/wire';
import { isFault } from '../../dist/rpc/server/faults.js';
import { certificates, pems } from '../support/certificates.js';
import { scratch, served, succeeds } from '../support/commands.js';
import { defer, failure, hex, kept, scratchFolder, until } from '../support/harness.js';
import { clientOf, rawServer, serverWithClient } from '../support/network.js';
import { pipePair } from '../support/pipes.js';
import { doubles } from '../support/ps-doubles.js';
import { listening } from '../support/rpc.js';
import { everyKind, floats } from '../support/samples.js';
import { typeIn } from '../support/schemas.js';
import { storePair as modelStore } from '../support/store.js';
import { batchOf, EVERYWHERE, storePair } from '../support/tensor-fields.js';
import { tickerPair } from '../support/ticker.js';
import { shmAddress } from '../support/transports.js';

const MiB = 1024 * 1024;
const deviceOf = (variable) => (variable.values ?? variable).device;

export async function assertSame(actual, expected, device) {
  if (expected.kind === 'nccl-id') return assert.ok(actual.equals(expected));
  assert.equal(deviceOf(actual), device);
  const onHost = await actual.to('cpu');
  const same = onHost.equals(expected);
  onHost.dispose();
  assert.ok(same, `${expected} came back changed`);
}

function closing(client) {
  defer(() => client.close());
  return client;
}

async function tensorService(serverOptions, clientOptions) {
  const path = join(scratchFolder(), 'relay.proto');
  writeFileSync(
    path,
    `syntax = "proto3"; import "tensorwire.proto";
     message Batch { repeated tensorwire.TensorInfo tensors = 1; }
     service Relay { rpc Echo(Batch) returns (Batch); }`,
  );
  const schema = loadProto(path);
  const seen = [];
  const server = new Server(serverOptions).addService(schema.service('Relay'), {
    Echo(call) {
      seen.push(...[...call.tensors.values()].map(deviceOf));
      call.disposeAfterReply(...call.tensors.values());
      const onStream = async (stream) => {
        for (
          let next;
          (next = await stream.readTensor({ device: serverOptions.device }));
          next.tensor.dispose()
        )
          await stream.writeTensor(`${next.name} on ${next.tensor.device}`, next.tensor);
      };
      return { message: {}, tensors: call.tensors, onStream };
    },
  });
  const channel = closing(new Channel(await listening(server), clientOptions));
  return { schema, seen, ...channel.client(schema.service('Relay')) };
}

/** `register` is a harness's `test`. */
export function deviceSuite(device, register) {
  const test = (name, body) =>
    register(`${device}: ${name}`, async () => {
      // Registered first, so that it runs after all other clean-up.
      defer(() => until(() => memoryStats().deviceBytes === 0, 'device memory to be freed'));
      await body();
    });
  const placed = async (variable) => (variable.to ? kept(await variable.to(device)) : variable);
  const same = (actual, expected) => assertSame(kept(actual), expected, device);

  test('zeros are zeros, even in memory that was used before', async () => {
    for (const size of [0, 4, 20_000, 3 * MiB]) {
      (await floats(size, 1).to(device)).dispose();
      await same(Tensor.zeros('float32', [size / 4], { device }), Tensor.wrap(new Float32Array(size / 4)));
    }
  });

  test('every kind of variable goes there and back, with its LoD and its ids', async () => {
    for (const variable of everyKind().values()) await same(await placed(variable), variable);
  });

  test("tensors in a message's fields are sent from there, and received there", async () => {
    const large = {
      first: floats(3 * MiB, 1),
      'only.contents.floats': floats(MiB, 2),
      last: floats(3 * MiB, 3),
    };
    for (const options of [{}, { checksum: true }, { compression: 'snappy' }]) {
      const { Echo } = await storePair({ device }, options);
      const tensors = {};
      for (const [name, tensor] of Object.entries(large)) tensors[name] = await placed(tensor);
      const into = { first: kept(Tensor.zeros('float32', large.first.shape, { device })) };
      const reply = await Echo(batchOf(large), { tensors, into, device });
      for (const [name, tensor] of Object.entries(large)) await same(reply.tensors.get(name), tensor);
    }
    const { Echo } = await storePair();
    const reply = await Echo(batchOf(EVERYWHERE), { tensors: EVERYWHERE, device });
    for (const [name, tensor] of Object.entries(EVERYWHERE)) await same(reply.tensors.get(name), tensor);
  });

  test('tensors go there and back over gRPC, and over HTTP as protobuf and as JSON', async () => {
    const sent = { small: floats(12, 1), large: floats(2 * MiB + 4, 2), onHost: floats(20_000, 3) };
    const tensors = { ...sent, small: await placed(sent.small), large: await placed(sent.large) };
    for (const options of [
      { protocol: 'grpc' },
      { protocol: 'grpc', compression: 'gzip' },
      { protocol: 'h2:grpc+json' },
      { protocol: 'h2' },
      { protocol: 'http' },
    ]) {
      const { Echo, seen } = await tensorService({ device }, options);
      const into = { large: kept(Tensor.zeros('float32', sent.large.shape, { device })) };
      const reply = await Echo({}, { tensors, device, into });
      assert.deepEqual(seen, Array(3).fill(device));
      assert.equal(reply.tensors.get('large'), into.large);
      for (const [name, tensor] of Object.entries(sent)) await same(reply.tensors.get(name), tensor);
    }
    const { Echo } = await storePair({ device }, { protocol: 'grpc' });
    const inFields = { first: sent.large, last: floats(MiB, 4) };
    const reply = await Echo(batchOf(inFields), { tensors: { ...inFields, first: tensors.large }, device });
    for (const [name, tensor] of Object.entries(inFields)) await same(reply.tensors.get(name), tensor);
  });

  test("a streaming method's tensors are sent from there and received there, in memory that each side reuses", async () => {
    const rounds = [1, 2, 3].map((seed) => floats(2 * MiB + 4, seed));
    for (const protocol of ['grpc', 'baidu_std']) {
      const seen = [];
      async function* Chat(call) {
        for await (const request of call.requests) {
          seen.push(request.tensors.get('w').device);
          call.disposeAfterReply(...request.tensors.values());
          yield request;
        }
      }
      const client = await tickerPair({ device, handlers: { Chat } }, { protocol });
      const [source, w] = [0, 0].map(() => kept(Tensor.zeros('float32', rounds[0].shape, { device })));
      async function* requests() {
        for (const [n, values] of rounds.entries()) {
          await source.copyFrom(values);
          yield { message: { n }, tensors: { w: source } };
        }
      }
      for (const options of [{ device }, { into: { w } }]) {
        for await (const { message, tensors } of client.Chat(requests(), options)) {
          assert.equal(tensors.get('w') === w, 'into' in options);
          await same(tensors.get('w'), rounds[message.n]);
        }
      }
      assert.deepEqual(seen, Array(6).fill(device));
    }
  });

  test('calls over HTTP and gRPC that are aborted at any moment leave nothing there', async () => {
    const tensors = { w: await placed(floats(6 * MiB, 1)) };
    for (const protocol of ['grpc', 'http:proto', 'baidu_std']) {
      const { One, Chat, errors } = await tickerPair({ device }, { protocol, device });
      const chat = async (options) => {
        for await (const reply of Chat([{ message: {}, tensors }], options)) kept(reply.tensors.get('w'));
      };
      const one = async (options) => kept((await One({}, { tensors, ...options })).tensors.get('w'));
      for (const call of { grpc: [one, chat], baidu_std: [chat] }[protocol] ?? [one])
        for (const delay of [1, 3, 6, 12, 25, 50])
          await call({ signal: AbortSignal.timeout(delay) }).catch(failure('ABORTED'));
      assert.deepEqual(errors.filter(isFault), []);
    }
  });

  test('interleaved records are received there', async () => {
    const interleave = ['a', 'b'].map((name) => ({ name, dtype: 'float32', shape: [null] }));
    const M = typeIn('syntax = "proto3"; message M {}', 'M', { layouts: { M: () => [{ interleave }] } });
    const tensors = { a: floats(MiB, 1), b: floats(MiB, 2) };
    const { message, attachment } = M.pack({}, { tensors });
    for (const [name, tensor] of M.unpack(message, kept(attachment), { device }).tensors)
      await same(tensor, tensors[name]);
  });

  test('a copy is always a real one, of any size', async () => {
    for (const size of [4, 2 * MiB, 2 * MiB + 4, 21 * MiB]) {
      const first = await placed(floats(size, 1));
      const copies = [await first.to(device), first.clone()];
      await first.copyFrom(floats(size, 2));
      for (const copy of copies) await same(copy, floats(size, 1));
      await same(first, floats(size, 2));
    }
  });

  test('a copy checks dtype, shape and signal, and survives a dispose', async () => {
    const target = await placed(floats(16));
    await assert.rejects(
      target.copyFrom(floats(20)),
      failure('MISMATCH', /float32 \[5\]"; the target is float32 \[4\]/),
    );
    await assert.rejects(target.copyFrom(Tensor.wrap(new Int32Array(4))), failure('MISMATCH', /int32/));
    await assert.rejects(target.copyFrom(floats(16), { signal: AbortSignal.abort() }), failure('ABORTED'));
    const source = await floats(20 * MiB).to(device);
    const copy = source.to('cpu');
    source.dispose();
    assert.ok(kept(await copy).equals(floats(20 * MiB)));
    await assert.rejects(source.to('cpu'), failure('BUFFER_DETACHED'));
  });

  test('the codec gives the same bytes from there, and decodes to there', async () => {
    for (const [name, variable] of everyKind()) {
      const plain = paddle.encodeVariable(name, variable, { anyDtype: true });
      const { message, attachment } = paddle.encodeVariable(name, await placed(variable), { anyDtype: true });
      assert.deepEqual(
        [hex(message), hex(kept(await toHost(kept(attachment))))],
        [hex(plain.message), hex(kept(plain.attachment))],
      );
      await same(paddle.decodeVariable(message, plain.attachment, { device }).value, variable);
    }
    const { message, attachment } = paddle.encodeVariables('m', { a: floats(MiB), b: floats(12) });
    const into = { a: await placed(floats(MiB, 5)) };
    const { variables } = paddle.decodeVariables(message, kept(attachment), { device, into });
    assert.equal(variables.get('a'), into.a);
    await same(into.a, floats(MiB));
    await same(variables.get('b'), floats(12));
  });

  test('encoding with copy keeps what the tensor held then', async () => {
    const tensor = await placed(floats(64));
    const { message, attachment } = paddle.encodeVariable('w', tensor, { copy: true });
    await tensor.copyFrom(floats(64, 9));
    assert.ok(paddle.decodeVariable(message, kept(await toHost(kept(attachment)))).value.equals(floats(64)));
  });

  test('Fluid: variables are sent from there, stored there and fetched to there', async () => {
    const { server, client } = await serverWithClient({ device }, { anyDtype: true });
    const all = new Map([...everyKind(), ['large', floats(23 * MiB + 4)]]);
    await Promise.all([...all].map(async ([name, variable]) => client.send(name, await placed(variable))));
    for (const [name, variable] of all) {
      await same(await client.get(name, { device }), variable);
      await assertSame(kept(await client.get(name)), variable, 'cpu');
    }
    const into = await placed(floats(23 * MiB + 4, 3));
    assert.equal(await client.get('large', { into }), into);
    await same(into, all.get('large'));
    await same(server.store.get('large'), all.get('large'));
  });

  test('Fluid over gRPC: the elements are in the message', async () => {
    const { client } = await serverWithClient({ device }, { anyDtype: true, protocol: 'h2:grpc' });
    const rows = new SelectedRows(Tensor.wrap(floats(3 * MiB).data, [3, MiB / 4]), [7, 1, 7], 10);
    for (const [name, variable] of [...everyKind(), ['rows', rows], ['large', floats(5 * MiB + 4)]]) {
      await client.send(name, await placed(variable));
      await same(await client.get(name, { device }), variable);
    }
    const into = await placed(floats(5 * MiB + 4, 3));
    await same(await client.get('large', { into }), floats(5 * MiB + 4));
  });

  test('more transfers at once than there are staging chunks', async () => {
    const { address } = await serverWithClient({ device });
    const trip = async (index) => {
      const client = clientOf(address, { device });
      await client.send(`w${index}`, await placed(floats(5 * MiB, index)));
      await same(await client.get(`w${index}`), floats(5 * MiB, index));
    };
    await Promise.all(Array.from({ length: 24 }, (_, index) => trip(index)));
  });

  test('over TLS, and with a checksum over the attachment', async () => {
    const [tls, { ca }] = [pems(certificates().server), pems({ ca: certificates().ca })];
    for (const options of [{ tls: { ca } }, { checksum: 'with-attachment' }]) {
      const { client } = await serverWithClient({ device, tls, requireTls: false }, { device, ...options });
      await client.send('w', await placed(floats(9 * MiB)));
      await same(await client.get('w'), floats(9 * MiB));
    }
  });

  test('a layout, both ways, and in the reply of a call that opens a stream', async () => {
    const { Echo, seen, schema } = await tensorService({ device }, { device });
    const sizes = [0, 4, 100_000, 5 * MiB, 8, 8, 8];
    const tensors = await Promise.all(sizes.map((size, index) => placed(floats(size, index))));
    for (const streams of [undefined, 1]) {
      const reply = await Echo({}, { tensors, streams });
      for (const [index, size] of sizes.entries())
        await same(reply.tensors.get(`${index}`), floats(size, index));
      await reply.streams[0]?.close();
    }
    assert.deepEqual([...new Set(seen)], [device]);
    const { message, attachment } = schema.message('Batch').pack({}, { tensors: [floats(40)] });
    await same(
      schema.message('Batch').unpack(message, kept(attachment), { device }).tensors.get('0'),
      floats(40),
    );
  });

  test('a stream carries tensors from there to there', async () => {
    const { Echo } = await tensorService({ device });
    const [stream] = (await Echo({}, { streams: 1 })).streams;
    for (const size of [0, 12, 11 * MiB + 4]) {
      await stream.writeTensor('w', await placed(floats(size)));
      const { name, tensor } = await stream.readTensor({ device });
      assert.equal(name, `w on ${device}`);
      await same(tensor, floats(size));
    }
    await stream.close();
  });

  test('a pipe takes tensors from any mix of devices, to where the sender or the receiver says', async () => {
    const [near, far] = await pipePair({ listen: { address: shmAddress() } });
    const [large, shared] = [floats(7 * MiB), kept(Tensor.zeros('float32', [MiB], { shared: true }))];
    await shared.copyFrom(floats(4 * MiB));
    const tensors = [
      await placed(large),
      floats(8),
      { tensor: await placed(floats(12)), targetDevice: 'cpu' },
      shared,
    ];
    const written = Promise.all([
      near.write({ tensors }),
      near.write({ tensors: [{ tensor: large, targetDevice: device }] }),
    ]);
    const { tensors: got, descriptor } = await far.receive({ device });
    assert.deepEqual(
      descriptor.tensors.map(({ sourceDevice }) => sourceDevice),
      [device, 'cpu', device, 'cpu'],
    );
    for (const [index, expected] of [large, floats(8), floats(12), shared].entries())
      await assertSame(kept(got[index]), expected, index === 2 ? 'cpu' : device);
    await same((await far.receive()).tensors[0], large);
    await written;
  });

  test('a rendezvous copies from there to there, here and from a peer', async () => {
    const [producer, receiver] = [closing(new Rendezvous()), closing(new Rendezvous())];
    const [{ address: from }, source] = [await producer.listen(), await placed(floats(5 * MiB))];
    for (const side of [producer, receiver]) {
      for (const home of [{ device }, { into: await placed(floats(5 * MiB, 1)) }])
        await same(
          (await Promise.all([producer.provide(0, 'k', source), side.receive(0, 'k', { from, ...home })]))[1],
          floats(5 * MiB),
        );
    }
  });

  test('Paddle 2.x variables', async () => {
    const echo = ({ variables }, call) => call.disposeAfterReply(...variables.values());
    const client = closing(
      new paddle.SendAndRecvClient(await listening(new paddle.SendAndRecvServer({ echo }, { device }))),
    );
    const rows = new SelectedRows(Tensor.wrap(floats(48).data, [3, 4]), [7, 1, 7], 10);
    const sent = { rows: await placed(rows), dense: await placed(floats(3 * MiB)) };
    const back = await client.sendAndRecv('echo', sent, { recvNames: ['rows', 'dense'], device });
    await same(back.get('rows'), rows);
    await same(back.get('dense'), floats(3 * MiB));
  });

  test('Serving: floats and varints, plain, compressed and in JSON', async () => {
    const inputs = {
      x: floats(3 * MiB),
      ids: Tensor.wrap(BigInt64Array.of(-1n, 2n ** 62n), [2, 1], { lod: [[0, 2]] }),
    };
    const predict = ({ inputs }, call) => {
      assert.deepEqual([...inputs.values()].map(deviceOf), [device, device]);
      call.disposeAfterReply(...inputs.values());
      return inputs;
    };
    const address = await listening(new paddle.ServingServer(predict, { device }));
    const client = closing(new paddle.ServingClient(address, { device }));
    const x = Tensor.wrap(Float32Array.of(1, 2.5));
    const inJson = closing(new paddle.ServingClient(address, { device, protocol: 'http' }));
    const { outputs: texts } = await inJson.predict({ ids: await placed(inputs.ids), x: await placed(x) });
    await same(texts.get('x'), x);
    await same(texts.get('ids'), inputs.ids);
    for (const options of [{}, { compression: 'snappy' }, { checksum: true }]) {
      const { outputs } = await client.predict(
        { x: await placed(inputs.x), ids: await placed(inputs.ids) },
        options,
      );
      for (const alias of ['x', 'ids']) await same(outputs.get(alias), inputs[alias]);
    }
  });

  test("Fluid's operators: blocks, sparse gradients, prefetch and checkpoints", async () => {
    const table = Tensor.wrap(
      Float32Array.from({ length: 16 }, (_, index) => index),
      [8, 2],
    );
    const placement = paddle.placeVariables({ table }, 2, { minBlockSize: 1 });
    const [checkpointDir, updates] = [scratchFolder(), []];
    const optimize = async ({ parameter, gradient }) =>
      updates.push([parameter.device, deviceOf(gradient), kept(await gradient.to('cpu'))]);
    const parameters = { table: await placed(table) };
    const addresses = [];
    for (const rank of [0, 1]) {
      const options = {
        optimize,
        sync: false,
        checkpointDir,
        parameters: paddle.shardOf(placement, rank, parameters),
      };
      addresses.push(await listening(new paddle.FluidServer(options)));
    }
    const trainer = closing(new paddle.FluidTrainer(addresses, { placement, sync: false, device }));
    const into = kept(Tensor.zeros('float32', [8, 2], { device }));
    await trainer.recv({ table: into });
    await same(into, table);
    await same(
      await trainer.prefetch('table', await placed(Tensor.wrap(BigInt64Array.of(6n, 0n, 6n)))),
      Tensor.wrap(Float32Array.of(12, 13, 0, 1, 12, 13), [3, 2]),
    );
    await trainer.send({
      'table@GRAD': await placed(
        new SelectedRows(Tensor.wrap(Float32Array.of(1, 2, 3, 4, 5, 6), [3, 2]), [5, 1, 7], 8),
      ),
    });
    const seen = updates
      .map(([first, second, { rows, values }]) => [first, second, [...rows], [...values.data]])
      .sort((a, b) => a[2].length - b[2].length);
    assert.deepEqual(seen, [
      [device, device, [1n], [3, 4]],
      [device, device, [1n, 3n], [1, 2, 5, 6]],
    ]);
    await trainer.checkpoint('saved');
    assert.deepEqual(
      [...(await readTensors(join(checkpointDir, 'saved/table.block1.tensor'))).values().next().value.data],
      [...table.data.subarray(8)],
    );
  });

  test('the parameter server: the same bytes go out, and pulls land there', async () => {
    const { client, seen } = await doubles(2, { device });
    const [keys, rows] = [
      Tensor.wrap(BigUint64Array.of(4n, 2n, 4n)),
      Tensor.wrap(new Float32Array(12).fill(0.5), [3, 4]),
    ];
    for (const move of [(tensor) => tensor, placed]) {
      await client.pushDense(1, await move(floats(20)));
      await client.pushSparse(0, await move(keys), await move(rows));
    }
    const wires = seen.map(({ wire }) => wire);
    assert.deepEqual(wires.slice(3).sort(), wires.slice(0, 3).sort());
    await same(await client.pullDense(1), Tensor.wrap(Float32Array.of(1, 1, 1, 2, 2)));
    await same(
      await client.pullSparse(0, await placed(keys)),
      Tensor.wrap(Float32Array.of(4, 0, 0, 0, 2, 0, 0, 0, 4, 0, 0, 0), [3, 4]),
    );
  });

  test('files are written from there and read to there', async () => {
    for (const name of ['w.safetensors', 'w.npy', 'w.tensor']) {
      const path = scratch(name);
      await writeTensors(path, { w: await placed(floats(9 * MiB)) });
      await same((await readTensors(path, { device })).get('w'), floats(9 * MiB));
    }
  });

  test('a call that fails in mid-reply, by abort or by disconnect, frees what it had placed', async () => {
    const { message, attachment } = paddle.encodeVariable('w', floats(16 * MiB));
    const frame = kept(
      encodeFrame({
        meta: { correlationId: 1n, response: { errorCode: 0 } },
        message,
        attachment: kept(attachment),
      }),
    );
    for (const code of ['ABORTED', 'CONNECTION']) {
      const { address, first } = await rawServer();
      const [client, controller] = [clientOf(address), new AbortController()];
      // A retry would wait on a connection that the double never answers.
      const options = { device, signal: controller.signal, maxRetries: 0 };
      const fetched = assert.rejects(client.get('w', options), failure(code));
      const peer = await first;
      await peer.write(frame.toBytes(0, 7 * MiB));
      await until(() => client.traffic.receivedBytes === 7 * MiB);
      if (code === 'ABORTED') controller.abort();
      else peer.socket.destroy();
      await fetched;
    }
  });

  test('a model is pushed from there, kept and saved there, and pulled there, with checksums', async () => {
    const dir = scratchFolder();
    const model = Object.fromEntries([...everyKind()].filter(([, { kind }]) => kind !== 'nccl-id'));
    model.large = floats(20 * MiB + 4, 3);
    const tensors = {};
    for (const [name, tensor] of Object.entries(model)) tensors[name] = await placed(tensor);
    const first = await modelStore({ dir, device });
    await first.client.push('m', tensors, { checksum: true });
    await first.server.close();
    const { client } = await modelStore({ dir, device }, { sharedMemory: false });
    const into = { large: kept(Tensor.zeros('float32', model.large.shape, { device })) };
    for (const options of [{}, { into, checksum: true }])
      for (const [name, tensor] of (await client.pull('m', { device, ...options })).tensors)
        await same(tensor, model[name]);
    const path = scratch();
    await client.pullFile('m', path, { names: ['large'] });
    await succeeds(['demo', path, '--device', device], /came back bit for bit in every round/);
  });

  test('serve and the demo take --device', async () => {
    const client = clientOf((await served('--device', device)).address);
    await client.send('w', floats(MiB));
    assert.ok(kept(await client.get('w')).equals(floats(MiB)));
    await succeeds(['demo', '--device', device], /came back bit for bit in every round/);
  });
}
