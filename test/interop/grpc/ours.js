// gRPC's test service and its client, on tensorwire. schema.js describes a peer.
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Tensor } from 'tensorwire';
import { Channel, grpcError, GrpcStatus, Server } from 'tensorwire/rpc';
import { pems } from '../../support/certificates.js';
import { defer, kept } from '../../support/harness.js';
import { ECHO_INITIAL, ECHO_TRAILING, schema, zeros } from './schema.js';

const gzipIf = (wanted) => (wanted ? 'gzip' : 'none');

/** Sets the headers, and returns the trailers. */
function echoMetadata({ userFields, replyHeaders }) {
  if (userFields.has(ECHO_INITIAL)) replyHeaders.set(ECHO_INITIAL, userFields.get(ECHO_INITIAL));
  return new Map([...userFields].filter(([key]) => key === ECHO_TRAILING));
}

function checkRequest({ message: { responseStatus, expectCompressed }, compression }) {
  if (responseStatus) throw grpcError(responseStatus.code, responseStatus.message);
  if (expectCompressed && expectCompressed.value !== (compression === 'gzip'))
    throw grpcError(GrpcStatus.INVALID_ARGUMENT, `its compression is ${compression}`);
}

function* repliesTo(request) {
  checkRequest(request);
  for (const { size, compressed } of request.message.responseParameters)
    yield { message: { payload: zeros(size) }, compression: gzipIf(compressed?.value) };
}

function doubled({ tensors }) {
  const twice = (tensor) =>
    Tensor.wrap(
      kept(tensor).data.map((value) => 2 * value),
      tensor.shape,
    );
  return { message: {}, tensors: new Map(Array.from(tensors, ([name, tensor]) => [name, twice(tensor)])) };
}

async function serve(keys) {
  let [busy, serving] = [0, true];
  const server = new Server({ tls: keys && pems(keys), ready: () => serving });
  defer(() => server.close());
  server.addService(schema.service('grpc.testing.TestService'), {
    EmptyCall: () => ({ message: {} }),
    UnaryCall(call) {
      checkRequest(call);
      const { responseSize, responseCompressed } = call.message;
      const compression = gzipIf(responseCompressed?.value);
      return { message: { payload: zeros(responseSize) }, compression, userFields: echoMetadata(call) };
    },
    async *StreamingOutputCall(call) {
      yield* repliesTo(call);
    },
    async StreamingInputCall({ requests }) {
      let aggregatedPayloadSize = 0;
      for await (const request of requests) {
        checkRequest(request);
        aggregatedPayloadSize += request.message.payload.body.length;
      }
      return { message: { aggregatedPayloadSize } };
    },
    async *FullDuplexCall(call) {
      const userFields = echoMetadata(call);
      busy++;
      try {
        for await (const request of call.requests) yield* repliesTo(request);
      } finally {
        busy--;
      }
      return { userFields };
    },
  });
  server.addService(schema.service('grpc.testing.Extras'), {
    Double: doubled,
    async *DoubleEach({ requests }) {
      for await (const request of requests) yield doubled(request);
    },
    IsBusy: () => ({ message: { value: busy > 0 } }),
    SetServing({ message }) {
      serving = message.value;
      return { message: {} };
    },
  });
  return (await server.listen()).address;
}

/** The other peers hold tensors as stock stubs do: as the bytes of the field `attachment`. */
function withTensors(type, { attachment, ...message }) {
  if (!attachment) return { message };
  const { tensors } = type.unpack(type.encode(message), attachment);
  for (const tensor of tensors.values()) kept(tensor);
  return { message: {}, tensors };
}

function withAttachment(type, { message, tensors }) {
  if (!tensors?.size) return message;
  for (const tensor of tensors.values()) kept(tensor);
  const packed = type.pack({}, { tensors });
  return { ...type.decode(packed.message), attachment: packed.attachment.cutBytes(Infinity) };
}

async function obey(channel, order) {
  const { requests, gzip = [], metadata: userFields, timeoutMs, cancelAfter } = order;
  const service = schema.service(order.service);
  const { request, response, requestStream, responseStream } = service.methods.get(order.method);
  const [replies, progress, cancel] = [[], new EventEmitter(), new AbortController()];
  const ended = once(progress, 'end');
  async function* items() {
    for (const [index, message] of requests.entries()) {
      while (order.lockstep && replies.length < index) await once(progress, 'reply');
      yield { ...withTensors(request, message), compression: gzipIf(gzip[index]) };
    }
    if (cancelAfter === 0) cancel.abort();
    if (order.holdOpen) await ended;
  }
  const { message, tensors } = requestStream ? { message: items() } : withTensors(request, requests[0]);
  const options = {
    tensors,
    userFields,
    timeoutMs,
    signal: cancel.signal,
    compression: gzipIf(gzip.includes(true)),
  };
  try {
    const answer = await channel.client(service)[order.method](message, options);
    for await (const reply of responseStream ? answer : [answer]) {
      if (replies.push(withAttachment(response, reply)) === cancelAfter) cancel.abort();
      progress.emit('reply');
    }
    // Our client gives the two together.
    const fields = Object.fromEntries(answer.userFields);
    return { code: 0, replies, headers: fields, trailers: fields };
  } catch (error) {
    // These are our own errors, and no peer's status.
    const code =
      error.grpcStatus ??
      {
        ABORTED: GrpcStatus.CANCELLED,
        TIMEOUT: GrpcStatus.DEADLINE_EXCEEDED,
        CONNECTION: GrpcStatus.UNAVAILABLE,
      }[error.code];
    return { code: code ?? error.code, details: error.errorText ?? error.stack, replies };
  } finally {
    progress.emit('end');
  }
}

function connect(address, ca) {
  const channel = new Channel(address, { protocol: 'h2:grpc', tls: ca && { ca: readFileSync(ca) } });
  defer(() => channel.close());
  return (order) => obey(channel, order);
}

export const OURS = { name: 'tensorwire', serve, connect };
