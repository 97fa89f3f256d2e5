// Signatures on the methods of a user's own schema.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { Server } from 'tensorwire/rpc';
import { failure } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { Ticker, tickerClient } from '../support/ticker.js';
import { floats, VECTOR } from './models.js';
import { all, test } from './support.js';

const signature = { inputs: { x: VECTOR }, outputs: { x: { dtype: 'float32', shape: [1] } } };

test("a method's tensors are checked before its handler runs, and after", async () => {
  const errors = [];
  let runs = 0;
  const handlers = {
    One: ({ tensors }) => (runs++, { message: {}, tensors }),
    async *Chat({ requests }) {
      yield* requests;
      return { userFields: { done: 'yes' } };
    },
  };
  const server = new Server({ onError: (error) => errors.push(error) });
  server.addService(Ticker, handlers, { signatures: { One: signature, Chat: signature } });
  const client = tickerClient(await listening(server));
  const wrong = { x: Tensor.zeros('int8', [1]) };
  const refused = failure('REMOTE', /input "x" is "int8 \[1\]"; it must be float32 \[-1\]/, {
    rpcCode: 1003,
  });
  await assert.rejects(client.One({}, { tensors: wrong }), refused);
  await assert.rejects(all(client.Chat([{ message: {}, tensors: wrong }])), refused);
  assert.equal(runs, 0);
  const tensors = { x: floats(1) };
  assert.ok((await client.One({}, { tensors })).tensors.get('x').equals(tensors.x));
  const replies = client.Chat([{ message: {}, tensors }]);
  assert.deepEqual([(await all(replies)).length, replies.userFields.get('done')], [1, 'yes']);
  await assert.rejects(client.One({}, { tensors: { x: floats(1, 2) } }), failure('REMOTE', /its log/));
  assert.match(errors.at(-1).message, /output "x" is "float32 \[2\]"/);
});

test('signatures are checked when they are given', () => {
  const add = (signatures) => () => new Server().addService(Ticker, {}, { signatures });
  assert.throws(add({ Once: signature }), failure('INVALID_ARGUMENT', /did you mean "One"/));
  assert.throws(add({ One: { inputs: {} } }), failure('INVALID_ARGUMENT', /signatures.One.outputs/));
});

test.run();
