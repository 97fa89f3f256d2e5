// Methods that are declared with `stream`.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { rpcError } from 'tensorwire/rpc';
import { failure, kept, until } from '../../support/harness.js';
import { gate } from '../../support/rpc.js';
import { floats } from '../../support/samples.js';
import { numbersIn, tickerPair } from '../../support/ticker.js';

const MiB = 1 << 20;
const ticks = (...numbers) => numbers.map((n) => ({ message: { n } }));

/** Waits until `count()` has stopped growing, and gives it. */
async function settled(count) {
  for (let last; last !== count() || !last; await sleep(120)) last = count();
  return count();
}

export function streaming(check, optionsFor) {
  const pair = (more, moreForClient) => {
    const [server, client] = optionsFor();
    return tickerPair({ ...server, ...more }, { ...client, ...moreForClient });
  };

  check('each kind of stream carries its messages in order, in any encoding', async () => {
    const { Count, Sum, Chat } = await pair();
    const many = Array.from({ length: 2000 }, (_, index) => index + 1);
    assert.deepEqual(await numbersIn(Count({ n: many.length })), many);
    for (const options of [{}, { contentType: 'json' }, { compression: 'gzip' }]) {
      assert.deepEqual(await numbersIn(Count({ n: 0 }, options)), []);
      assert.equal((await Sum(ticks(1, 2, 3), options)).message.n, 6);
      assert.equal((await Sum([], options)).message.n, 0);
      const tensors = [floats(4, 1), floats(3 * MiB, 2), floats(100, 3)];
      const seen = [];
      for await (const reply of Chat(
        tensors.map((w) => ({ message: {}, tensors: { w } })),
        options,
      ))
        seen.push([kept(reply.tensors.get('w')).equals(tensors[seen.length]), reply.compression]);
      assert.deepEqual(seen, Array(3).fill([true, options.compression ?? 'none']));
    }
  });

  check('a request may wait for the reply before it, and each reply may fill the same tensor', async () => {
    const { Chat } = await pair();
    const [w, into] = [Tensor.wrap(Float32Array.of(0)), Tensor.wrap(Float32Array.of(-1))];
    let answered = gate();
    async function* requests() {
      for (; w.data[0] < 5; w.data[0]++, answered = gate()) {
        yield { message: {}, tensors: { w } };
        await answered;
      }
    }
    const seen = [];
    for await (const { tensors } of Chat(requests(), { into: { w: into } })) {
      seen.push(tensors.get('w') === into && into.data[0]);
      answered.open();
    }
    assert.deepEqual(seen, [0, 1, 2, 3, 4]);
  });

  check('headers come with the first reply, and user fields or an error after the last', async () => {
    async function* Count({ message: { n }, replyHeaders }) {
      replyHeaders.set('early', 'a');
      yield* ticks(1, 2);
      if (n > 0) throw rpcError(4000, 'ran out', { why: 'c' });
      return { userFields: { late: 'b' } };
    }
    const client = await pair({ handlers: { Count } });
    const replies = client.Count({});
    await replies.next();
    assert.deepEqual([...replies.userFields], [['early', 'a']]);
    await numbersIn(replies);
    assert.deepEqual(Object.fromEntries(replies.userFields), { early: 'a', late: 'b' });
    const seen = [];
    const userFields = new Map(Object.entries({ early: 'a', why: 'c' }));
    await assert.rejects(
      async () => {
        for await (const { message } of client.Count({ n: 1 })) seen.push(message.n);
      },
      failure('REMOTE', /ran out/, { rpcCode: 4000, errorText: 'ran out', userFields }),
    );
    assert.deepEqual(seen, [1, 2]);
  });

  check('a side that does not read holds the other back, and no other call', async () => {
    const w = floats(MiB);
    let [sent, asked] = [0, 0];
    const reading = gate();
    const handlers = {
      async *Count() {
        for (; sent < 100; sent++) yield { message: { n: sent }, tensors: { w } };
      },
      async Sum(call) {
        let n = 0;
        await reading;
        for await (const { tensors } of call.requests) n += (tensors.get('w').dispose(), 1);
        return { message: { n } };
      },
    };
    const { Count, Sum, One } = await pair({ handlers });
    const replies = Count({});
    kept((await replies.next()).value.tensors.get('w'));
    function* requests() {
      for (; asked < 100; asked++) yield { message: {}, tensors: { w } };
    }
    const sum = Sum(requests());
    assert.ok((await settled(() => sent + asked)) < 20, `${sent} replies and ${asked} requests were taken`);
    assert.ok(
      kept((await One({}, { tensors: [floats(20 * MiB)] })).tensors.get('0')).equals(floats(20 * MiB)),
    );
    reading.open();
    let count = 1;
    for await (const { tensors } of replies) count += (tensors.get('w').dispose(), 1);
    assert.deepEqual([count, (await sum).message.n], [100, 100]);
  });

  check('leaving the loop, a signal, a deadline and closing the channel each stop the handler', async () => {
    let stopped = 0;
    async function* Count({ signal }) {
      try {
        yield* ticks(1);
        await sleep(60_000, undefined, { signal });
      } finally {
        stopped += Number(signal.aborted);
      }
    }
    const client = await pair({ handlers: { Count } });
    for await (const { message } of client.Count({})) if (message.n === 1) break;
    const after = async (options, action) => {
      for await (const reply of client.Count({}, options)) action?.(reply);
    };
    const stop = new AbortController();
    await assert.rejects(
      after({ signal: stop.signal }, () => stop.abort()),
      failure('ABORTED'),
    );
    await assert.rejects(after({ timeoutMs: 100 }), failure('TIMEOUT', /did not end within 100 ms/));
    await assert.rejects(
      after({}, () => client.channel.close()),
      failure('CLOSED'),
    );
    await until(() => stopped === 4 && client.errors.length === 4);
    assert.ok(
      client.errors.every(({ rpcCode }) => [125, 1008].includes(rpcCode)),
      String(client.errors),
    );
  });

  check('requests that are cut short are never taken for the whole stream', async () => {
    const outcomes = [];
    let first;
    async function Sum(call) {
      try {
        for await (const request of call.requests) first.open(request);
        outcomes.push('whole');
      } catch (error) {
        outcomes.push(error.rpcCode);
      }
      return { message: {} };
    }
    const client = await pair({ handlers: { Sum } });
    const stop = new AbortController();
    const cause = new Error('the disk failed');
    for (const [last, expected] of [
      [() => Promise.reject(cause), failure('ABORTED', /its requests failed: the disk failed/, { cause })],
      [() => ({ n: 2 }), failure('INVALID_ARGUMENT', /must be \{ message \}/)],
      [() => ({ message: { nn: 2 } }), failure('INVALID_ARGUMENT', /nn/)],
      [() => (stop.abort(), gate()), failure('ABORTED')],
    ]) {
      first = gate();
      const requests = (async function* () {
        yield* ticks(1);
        await first;
        yield last();
      })();
      await assert.rejects(client.Sum(requests, { signal: stop.signal }), expected);
    }
    await until(() => outcomes.length === 4);
    assert.ok(!outcomes.includes('whole'), String(outcomes));
  });

  check('a server that answers early ends the requests, and a bad request fails the call', async () => {
    const Sum = async ({ requests }) => (await requests[Symbol.asyncIterator]().next()).value;
    const client = await pair({ handlers: { Sum }, maxBodySize: MiB });
    const closed = gate();
    function* endless() {
      try {
        for (;;) yield* ticks(7);
      } finally {
        closed.open();
      }
    }
    assert.equal((await client.Sum(endless())).message.n, 7);
    await closed;
    await assert.rejects(
      numbersIn(client.Chat([{ message: {}, tensors: [floats(2 * MiB)] }])),
      failure('REMOTE', /the limit is 1048576 \(maxBodySize\)/, { rpcCode: 1003 }),
    );
    await assert.rejects(client.Sum({ n: 1 }), failure('INVALID_ARGUMENT', /iterable of \{ message \}/));
  });

  check('interceptors, limits, retries and a graceful stop apply to a stream as a whole', async () => {
    const [log, held] = [[], gate()];
    const around = (side) => async (call, next) => {
      if (side === 'server' && log.push('asked') === 1) throw rpcError(2004, 'not now');
      const reply = await next();
      log.push(`${side} ${call.method} ${reply.message}`);
      return reply;
    };
    async function* Count() {
      yield* ticks(1);
      await held;
      yield* ticks(2);
    }
    const client = await pair(
      { handlers: { Count }, interceptors: [around('server')], maxConcurrency: 1 },
      { interceptors: [around('client')] },
    );
    const replies = client.Count({});
    await replies.next();
    await assert.rejects(client.One({}, { maxRetries: 0 }), failure('REMOTE', /busy/, { rpcCode: 2004 }));
    const closed = client.server.close();
    await sleep(100);
    held.open();
    await closed;
    assert.deepEqual(await numbersIn(replies), [2]);
    assert.deepEqual(log, ['asked', 'asked', 'server Count undefined', 'client Count undefined']);
  });

  check(
    "a stream whose server goes, or whose handler's reply is bad, fails and does not just end",
    async () => {
      async function* Count({ message: { n }, signal }) {
        yield* ticks(1);
        if (n === 1) yield { n };
        await once(signal, 'abort');
      }
      const client = await pair({ handlers: { Count } });
      await assert.rejects(
        numbersIn(client.Count({ n: 1 })),
        failure('REMOTE', /its log says why/, { rpcCode: 2002 }),
      );
      assert.match(client.errors[0].message, /must give \{ message \}/);
      const replies = client.Count({});
      await replies.next();
      await client.server.close({ graceMs: 0 });
      await assert.rejects(replies.next(), failure('CONNECTION'));
    },
  );
}
