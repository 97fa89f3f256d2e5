// What the gRPC peers share. Each can `serve(keys)`, and `connect(address, ca)`, which gives a function that makes the
// call that an order describes:
//
//   service, method   What to call.
//   requests          The messages. With `lockstep`, each waits for a reply to the one before.
//   gzip              For each request, whether to compress it.
//   metadata          By key. The value of a `-bin` key is base64.
//   timeoutMs         The deadline.
//   holdOpen          The requests do not end until the call does.
//   cancelAfter       Cancels once this many replies have come.
//
// The function resolves to `{ code, details, replies, headers, trailers }`.
import { join } from 'node:path';
import { loadProto } from 'tensorwire/rpc';

export const PROTOS = ['testing.proto', 'health.proto'].map((name) => join(import.meta.dirname, name));
export const schema = loadProto(PROTOS);

/** A server repeats the first in its headers, and the second in its trailers. */
export const ECHO_INITIAL = 'x-grpc-test-echo-initial';
export const ECHO_TRAILING = 'x-grpc-test-echo-trailing-bin';

export const zeros = (size) => ({ body: Buffer.alloc(size) });
