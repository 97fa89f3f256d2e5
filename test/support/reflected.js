// A service with each kind of method, for the tests of reflection.
import { GrpcStatus, grpcError, Server } from 'tensorwire/rpc';
import { listening } from './rpc.js';
import { schemaOf } from './schemas.js';

export const COUNTER_FILES = {
  'counter.proto': `
    syntax = "proto3";
    package demo;
    import "parts/note.proto";
    import "tensorwire.proto";
    // This comment is not served.
    message Number { int64 value = 1; string text = 2; Note note = 3; repeated tensorwire.TensorInfo tensors = 4; }
    service Counter {
      rpc Echo(Number) returns (Number);
      rpc Count(Number) returns (stream Number);
      rpc Sum(stream Number) returns (Number);
      rpc Double(stream Number) returns (stream Number);
    }`,
  'parts/note.proto': `
    syntax = "proto2";
    package demo;
    message Note { extensions 10 to 20; }
    extend Note { optional string author = 11; }`,
};

const HANDLERS = {
  Echo: ({ message, tensors, userFields }) => ({
    message: { ...message, text: userFields.get('x-text') ?? message.text },
    tensors,
  }),
  async *Count({ message: { value, text }, tensors }) {
    for (let at = 1n; at <= value; at++) yield { message: { value: at }, tensors };
    if (text) throw grpcError(GrpcStatus.ABORTED, text);
    return { userFields: new Map([['x-total', String(value)]]) };
  },
  async Sum({ requests }) {
    let value = 0n;
    for await (const { message } of requests) value += message.value;
    return { message: { value } };
  },
  async *Double({ requests }) {
    for await (const { message } of requests)
      yield { message: { value: 2n * message.value, text: message.text } };
  },
};

export async function counterServer(options) {
  const server = new Server({ onError() {}, ...options });
  server.addService(schemaOf(COUNTER_FILES).service('Counter'), HANDLERS);
  return { server, address: await listening(server) };
}
