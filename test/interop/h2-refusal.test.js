// A double that answers a plain h2 call as brpc does when it refuses a credential. The matrix has the real one.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http2';
import { Channel } from 'tensorwire/rpc';
import { defer, failure, test } from '../support/harness.js';
import { Matrix } from './matrix/service.js';

async function callAnsweredWith(body, trailers) {
  const server = createServer().on('stream', (stream) => {
    stream.respond({ 'content-type': 'application/grpc' }, { waitForTrailers: true });
    stream.on('wantTrailers', () => stream.sendTrailers(trailers));
    stream.resume().end(body);
  });
  defer(() => server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const channel = new Channel(`127.0.0.1:${server.address().port}`, { protocol: 'h2' });
  defer(() => channel.close());
  return channel.client(Matrix).Act({});
}

test("a failure in gRPC's trailers is not taken for an empty reply", async () => {
  for (const body of [Buffer.alloc(0), Buffer.alloc(5)]) {
    await assert.rejects(
      callAnsweredWith(body, { 'grpc-status': 16, 'grpc-message': 'no%20way' }),
      failure('REMOTE', /no way/, { rpcCode: 1004, grpcStatus: 16 }),
    );
  }
});

test("a success in gRPC's manner is no reply to a plain call", () =>
  assert.rejects(
    callAnsweredWith(Buffer.alloc(5), { 'grpc-status': 0 }),
    failure('UNSUPPORTED', /content-type/),
  ));

test.run();
