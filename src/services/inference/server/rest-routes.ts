// The protocol's REST paths, as routes of the one server.
import { asError, fieldError, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { byteLengthOf } from '../../../core/tensor/shape.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import { GrpcStatus } from '../../../protocol/status.js';
import { grpcError, refusal, rpcError } from '../../../rpc/message-options.js';
import { withUrls } from '../../../rpc/server/restful.js';
import type { ServerCall, ServerReply } from '../../../rpc/server/server-call.js';
import type { Route } from '../../../rpc/server/services.js';
import { refusing } from '../../../rpc/server/signatures.js';
import { tensorText, typeText } from '../../../schema/signature.js';
import { BytesTensor } from '../bytes-tensor.js';
import { WANTS_BINARY, type Inference, type ModelName } from '../messages.js';
import { restMethod } from '../methods.js';
import { modelIn, REST_CALLS, type RestCall } from '../rest/paths.js';
import { JSON_SIZE } from '../rest/read-body.js';
import { writeBody } from '../rest/write-body.js';
import { onlyShape, type Value } from '../values.js';
import type { Model } from './model.js';
import type { Repository } from './repository.js';

/** By name, the calls that run no model. Each gives the message of its gRPC reply. */
export type Queries = Readonly<
  Record<Exclude<RestCall, 'ModelInfer'>, (model: ModelName) => object | Promise<object>>
>;

/** Where Triton's differ from those of our other services. */
const HTTP_STATUSES: Readonly<Partial<Record<number, number>>> = {
  [GrpcStatus.CANCELLED]: 400,
  [GrpcStatus.UNKNOWN]: 400,
  [GrpcStatus.ALREADY_EXISTS]: 400,
  [GrpcStatus.UNIMPLEMENTED]: 501,
};

/** The input of a request that is only bytes. */
function onlyInput({ bytes }: Tensor, { signature, batching }: Model): Map<string, Value> {
  const inputs = Object.entries(signature.inputs);
  const [first] = inputs;
  if (first === undefined || inputs.length > 1)
    throw fieldError(
      'MISMATCH',
      JSON_SIZE,
      0,
      `that is for a model with one input, and this one has ${inputs.length}`,
    );
  const [name, declared] = first;
  const { dtype } = declared;
  const count = dtype === 'bytes' ? 1 : bytes.length / byteLengthOf(dtype, [], 'INVALID_ARGUMENT');
  const shape = onlyShape(declared.shape, count) ?? (batching && onlyShape(declared.shape.with(0, 1), count));
  if (shape === undefined)
    throw fieldError(
      'MISMATCH',
      `the size of ${tensorText('inputs', name)}`,
      bytes.length,
      `that does not give one shape of ${typeText(declared)}`,
    );
  return new Map([
    [name, dtype === 'bytes' ? new BytesTensor([bytes], shape) : Tensor.wrap(bytes, shape, { dtype })],
  ]);
}

async function infer(call: ServerCall, models: Repository, maxBodySize: number): Promise<ServerReply> {
  const request = { ...(call.message as Inference) };
  const wanted = { name: request.model, version: request.version };
  const isBare = Number(call.userFields.get(JSON_SIZE)) === 0;
  if (isBare)
    request.tensors = refusing(
      onlyInput.bind(undefined, request.tensors.get('') as Tensor, models.get(wanted)),
    );
  const reply = await models.infer(request, call.signal);
  const isBinary = (name: string): boolean =>
    (request.chosen?.get(name)?.binary_data ?? request.parameters[WANTS_BINARY] ?? isBare) === true;
  const { bytes, jsonSize } = await (async () => writeBody('outputs', reply, isBinary, maxBodySize))().catch(
    (thrown: unknown) => {
      // The client can ask again, for binary data.
      const error = asError(thrown);
      throw error.code === 'UNSUPPORTED' || error.code === 'LIMIT_EXCEEDED'
        ? refusal(RpcCode.EREQUEST, error)
        : error;
    },
  );
  call.disposeAfterReply(bytes);
  if (jsonSize === undefined) call.replyHeaders.set('content-type', 'application/json');
  else call.replyHeaders.set(JSON_SIZE, String(jsonSize));
  // Many clients list every coding unasked, and compressing tensors is slow. One that names a single coding means it.
  const coding = call.http?.headers['accept-encoding'];
  return {
    message: reply,
    attachment: bytes,
    compression: coding === 'gzip' ? 'gzip' : coding === 'deflate' ? 'zlib' : undefined,
  };
}

/** REST has a model's config and the index bare, and tells health by the status. */
function replyWith(
  call: ServerCall,
  message: { config?: object; models?: object; ready?: boolean },
): ServerReply {
  call.replyHeaders.set('content-type', 'application/json');
  const attachment = Buffer.from(JSON.stringify(message.config ?? message.models ?? message));
  return { message, attachment, httpStatus: message.ready === false ? 400 : 200 };
}

export function restRoutes(queries: Queries, models: Repository, maxBodySize: () => number): Route[] {
  const names = Object.keys(REST_CALLS) as RestCall[];
  const routes = names.map((name): Route => {
    const [verb, path] = REST_CALLS[name];
    async function handle(call: ServerCall): Promise<ServerReply> {
      const { http } = call;
      try {
        if (http === undefined || call.protocol === 'h2:grpc')
          throw grpcError(GrpcStatus.UNIMPLEMENTED, `this method is ${verb} ${path}`);
        if (http.method !== verb && !(http.method === 'HEAD' && verb === 'GET')) {
          call.replyHeaders.set('allow', verb);
          throw Object.assign(
            rpcError(RpcCode.EREQUEST, `the method is ${show(http.method)}; it must be ${verb}`),
            { httpStatus: 405 },
          );
        }
        if (name === 'ModelInfer') return await infer(call, models, maxBodySize());
        return replyWith(call, await queries[name](modelIn(http.unresolvedPath)));
      } catch (thrown) {
        if (thrown instanceof TensorwireError && thrown.endpoint === undefined)
          Object.assign(thrown, { httpStatus: thrown.httpStatus ?? HTTP_STATUSES[thrown.grpcStatus ?? 0] });
        throw thrown;
      }
    }
    return { ...restMethod(name), handle, refusalJson: (error) => ({ error }) };
  });
  return withUrls(routes, names.map((name) => `${REST_CALLS[name][1]} => ${name}`).join());
}
