// Each of our servers, with a client's use of it. The `server` target replaces the client with its input, and the
// `client` target the server. A recording of the two together is the seed of both.
//
// `serve(address, options)` resolves to a function that stops the server and frees what it keeps. `use(address,
// options, attempt)` gives each step to `attempt`, which lets it fail. With `repeatable`, the replies to a run of
// plain calls follow from those calls alone.
import { SelectedRows, Tensor } from 'tensorwire';
import * as paddle from 'tensorwire/paddle';
import { Channel, Server } from 'tensorwire/rpc';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { connect, listen, pipeSource, prefetch, Rendezvous, serveSource } from 'tensorwire/transfer';
import { batchOf, handlersFor, Matrix } from '../../test/interop/matrix/service.js';
import { SERVING_CONFIG, SERVING_FEED } from '../../test/support/paddle-samples.js';
import { checkError, checkVariable, settled } from './checks.js';
import { EVERYTHING, plain, pooled, small } from './messages.js';

/** The most that any one thing received may take. */
export const SIZE_LIMIT = 256 * 1024;

const STREAM = { windowSize: 4096, maxTensorSize: SIZE_LIMIT };
const PIPE = { windowSize: 4096, maxMessageSize: SIZE_LIMIT };

const rows = () => new SelectedRows(Tensor.wrap(Float32Array.of(1, 2, 3, 4), [2, 2]), [1, 0], 2);
const consume = (variable) => variable && settled([['', variable]]);

function consumeReply(reply) {
  reply?.attachment.dispose();
  settled(reply?.tensors ?? []);
}

async function started(server, address, free = () => {}) {
  await server.listen({ address });
  return () => server.close({ graceMs: 0 }).then(free);
}

async function withMatrix(address, options, action) {
  const channel = new Channel(address, options);
  await action(channel.client(Matrix)).finally(() => channel.close());
}

const calls = {
  repeatable: true,
  serve(address, options) {
    const { Echo, Relay } = handlersFor();
    const Scale = (call) => ({ ...Relay(call), message: call.message });
    return started(new Server(options).addService(Matrix, { Echo, Relay, Scale }), address);
  },
  use: (address, options, attempt) =>
    withMatrix(address, { ...options, credential: 'secret' }, async ({ Echo, Relay, Scale, Act }) => {
      const tensors = new Map(Object.entries({ a: plain(), b: Tensor.wrap(Float32Array.of(1)) }));
      const steps = [
        () => Echo(EVERYTHING, { attachment: Buffer.from('raw'), userFields: { key: 'value' }, logId: 1n }),
        () => Echo({ i32: 1 }, { contentType: 'json', compression: 'snappy', checksum: true }),
        () => Echo({ i32: 1 }, { compression: 'gzip' }),
        () => Scale(batchOf(tensors), { tensors }),
        () => Act({}),
        () => Relay({}, { tensors: { a: small() }, into: { a: small() } }),
      ];
      for (const reply of await Promise.all(steps.map(attempt))) consumeReply(reply);
    }),
};

const largeCalls = {
  ...calls,
  use: (address, options, attempt) =>
    withMatrix(address, options, async ({ Echo, Relay }) => {
      const steps = [
        () => Relay({}, { tensors: { a: pooled(), b: small() } }),
        () =>
          Echo({ blob: new Uint8Array(70_000) }, { compression: 'zlib', attachment: new Uint8Array(17_000) }),
      ];
      for (const reply of await Promise.all(steps.map(attempt))) consumeReply(reply);
    }),
};

const guarded = {
  ...calls,
  repeatable: false,
  serve: (address, options) =>
    calls.serve(address, {
      ...options,
      authenticate: async (credential) => credential.toString() === 'secret',
    }),
};

async function echoMessages(stream) {
  for await (const message of stream) await stream.write(message).finally(() => message.dispose());
}

async function echoTensors(stream) {
  for (let read; (read = await stream.readTensor());) {
    const { name, tensor } = read;
    checkVariable(tensor);
    await stream.writeTensor(name, tensor).finally(() => tensor.dispose());
  }
}

function streaming(count, echo, talk) {
  return {
    serve(address, options) {
      const onStream = (...streams) => Promise.all(streams.map((stream) => echo(stream).catch(checkError)));
      const Act = (call) => (call.attachment.dispose(), { message: {}, streamOptions: STREAM, onStream });
      return started(new Server(options).addService(Matrix, { Act }), address);
    },
    use: (address, options, attempt) =>
      withMatrix(address, options, async ({ Act }) => {
        const reply = await attempt(() => Act({}, { streams: { count, ...STREAM } }));
        consumeReply(reply);
        const finish = async (stream) => {
          await talk(stream, attempt);
          await attempt(() => stream.close());
          // A closed stream keeps its unread messages.
          stream.abort();
        };
        await Promise.all(reply?.streams.map(finish) ?? []);
      }),
  };
}

const streams = streaming(2, echoMessages, async (stream, attempt) => {
  for (const data of ['x', new Uint8Array(5000)]) {
    const [, message] = await Promise.all([() => stream.write(data), () => stream.read()].map(attempt));
    message?.dispose();
  }
});

const streamedTensors = streaming(1, echoTensors, async (stream, attempt) => {
  for (const [tensor, into] of [[small(), small()], [pooled()]]) {
    const steps = [() => stream.writeTensor('w', tensor), () => stream.readTensor({ into })];
    consume((await Promise.all(steps.map(attempt)))[1]?.tensor);
  }
});

function listening(servePipe) {
  return async (address, options) => {
    const listener = await listen(address, { ...options, ...PIPE });
    const serving = (async () => {
      const all = [];
      for await (const pipe of listener)
        all.push(
          servePipe(pipe)
            .catch(checkError)
            .finally(() => pipe.close({ flush: false })),
        );
      await Promise.all(all);
    })();
    return () => (listener.close(), serving);
  };
}

const pipes = {
  serve: listening(async (pipe) => {
    for await (const { metadata, payloads, tensors } of pipe)
      await pipe.write({ metadata, payloads, tensors }).finally(() => tensors.forEach(consume));
  }),
  async use(address, options, attempt) {
    const pipe = connect(address, { ...options, ...PIPE });
    const skip = () => pipe.readDescriptor().then(() => pipe.skip());
    for (const [message, read] of [
      [{ metadata: 'm', payloads: [Buffer.from('p')], tensors: [{ tensor: small(), name: 'n' }] }],
      [{ payloads: [new Uint8Array(4100)] }, skip],
      [{ tensors: [pooled(), small()] }],
    ]) {
      const steps = [() => pipe.write(message), read ?? (() => pipe.receive())];
      (await Promise.all(steps.map(attempt)))[1]?.tensors.forEach(consume);
    }
    await attempt(() => pipe.close());
  },
};

const sources = {
  serve: listening((pipe) =>
    serveSource(pipe, function* () {
      yield { x: small(), rest: [1n, NaN, undefined, new Date(0), new Map([['k', Buffer.of(1)]]), rows()] };
      yield Float32Array.of(1);
    }),
  ),
  async use(address, options, attempt) {
    const source = pipeSource(address, { ...options, ...PIPE });
    const prefetcher = prefetch([source]);
    await attempt(async () => {
      try {
        for await (const item of prefetcher) source.discard(item);
      } catch (error) {
        // A source's own exception is passed on in the class that it had there.
        if (error.source === undefined || error.cause) throw error;
      }
    });
    await attempt(() => prefetcher.terminate({ graceMs: 50 }));
  },
};

const rendezvous = {
  async serve(address, options) {
    const place = new Rendezvous({ server: options });
    const offers = ['a', 'b'].map((key) => place.provide(1, key, small()).catch(() => {}));
    await place.listen({ address });
    return () => Promise.all([place.close(), ...offers]);
  },
  async use(address, options, attempt) {
    const place = new Rendezvous({ client: options, maxTensorSize: SIZE_LIMIT });
    consume(await attempt(() => place.receive(1, 'a', { from: address })));
    consume(await attempt(() => place.receive(1, 'b', { from: address, into: small() })));
    await place.close();
  },
};

const variables = {
  repeatable: true,
  serve(address, options) {
    const server = new paddle.VariableServer(options);
    return started(server, address, () => server.store.clear());
  },
  async use(address, options, attempt) {
    const client = new paddle.VariableClient(address, options);
    for (const [name, value, into] of [
      ['a', small(), small()],
      ['b', rows()],
      ['a', pooled()],
    ]) {
      await attempt(() => client.send(name, value));
      consume(await attempt(() => client.get(name, { into })));
    }
    client.close();
  },
};

const training = {
  serve(address, options) {
    const parameters = { w: Tensor.zeros('float32', [2, 2]) };
    const server = new paddle.FluidServer({
      ...options,
      parameters,
      optimize: paddle.sgd(1),
      waitTimeoutMs: 5,
    });
    return started(server, address, () => settled(server.parameters));
  },
  async use(address, options, attempt) {
    const trainer = new paddle.FluidTrainer([address], options);
    const w = Tensor.zeros('float32', [2, 2]);
    for (const gradient of [w, rows()]) {
      await attempt(() => trainer.recv({ w }));
      await attempt(() => trainer.fetchBarrier());
      consume(await attempt(() => trainer.prefetch('w', [1n, 0n])));
      await attempt(() => trainer.send({ 'w@GRAD': gradient }));
      await attempt(() => trainer.sendBarrier());
    }
    await attempt(() => trainer.complete());
    trainer.close();
  },
};

const sendAndRecv = {
  repeatable: true,
  serve(address, options) {
    const forward = (request, call) => void call.disposeAfterReply(...request.variables.values());
    return started(new paddle.SendAndRecvServer({ forward }, options), address);
  },
  async use(address, options, attempt) {
    const client = new paddle.SendAndRecvClient(address, options);
    const sent = { a: pooled(), b: small(), c: rows() };
    settled((await attempt(() => client.sendAndRecv('forward', sent, { recvNames: ['b', 'a', 'c'] }))) ?? []);
    client.close();
  },
};

const serving = {
  serve(address, options) {
    const { fetch } = paddle.parseModelConfig(SERVING_CONFIG);
    const outputs = new Map(
      fetch.map(({ alias, type }) => [alias, type === 'string' ? 's' : Tensor.zeros(type, [1])]),
    );
    const predict = ({ inputs }) => (settled(inputs), outputs);
    return started(new paddle.ServingServer(predict, { ...options, config: SERVING_CONFIG }), address);
  },
  async use(address, options, attempt) {
    const client = new paddle.ServingClient(address, { ...options, config: SERVING_CONFIG });
    const prediction = await attempt(() => client.predict(SERVING_FEED));
    for (const { outputs } of prediction?.models ?? []) settled(outputs);
    client.close();
  },
};

/** A tensor of each kind that a store's manifest describes. */
export const modelTensors = () => ({
  a: Tensor.wrap(Float32Array.of(1, 2)),
  lod: small(),
  rows: rows(),
  empty: Tensor.wrap(new Uint8Array(0)),
  large: Tensor.wrap(new Uint8Array(20_000).fill(7)),
});

const store = {
  serve: (address, options) => started(new StoreServer({ ...options, maxStoreBytes: SIZE_LIMIT }), address),
  async use(address, options, attempt) {
    const client = new StoreClient(address, { ...options, checksum: true });
    await attempt(() => client.push('m', modelTensors(), { metadata: { key: 'value' } }));
    settled((await attempt(() => client.pull('m')))?.tensors ?? []);
    await attempt(() => client.list());
    await attempt(() => client.delete('m'));
    client.close();
  },
};

export const CONVERSATIONS = {
  calls,
  largeCalls,
  guarded,
  streams,
  streamedTensors,
  pipes,
  sources,
  rendezvous,
  variables,
  training,
  sendAndRecv,
  serving,
  store,
};
