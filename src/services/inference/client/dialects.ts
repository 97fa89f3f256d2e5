// The two ways in which a client's calls travel: as the protocol's protobuf service, or as REST.
import { asError, inContext, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { printable } from '../../../core/text.js';
import type { Channel } from '../../../rpc/client/channel.js';
import type { CallOptions, Reply } from '../../../rpc/client/interceptors.js';
import { userFieldMap } from '../../../rpc/message-options.js';
import type { MethodOf } from '../../../schema/service.js';
import { WANTS_BINARY, type Inference, type ModelName } from '../messages.js';
import { declaredMethod, protobufMethod, restMethod } from '../methods.js';
import { pathOf, REST_CALLS, type RestCall } from '../rest/paths.js';
import { JSON_SIZE } from '../rest/read-body.js';
import { writeBody } from '../rest/write-body.js';

export type Query = Exclude<RestCall, 'ModelInfer'>;
type Question = Partial<ModelName> & { readonly key?: string; readonly byte_size?: number };

export interface Dialect {
  /** Gives the message of the call's gRPC reply. */
  ask(name: Query, question: Question, options: CallOptions): Promise<unknown>;
  infer(request: Inference, options: CallOptions): Promise<Reply<Inference>>;
}

export function protobufDialect(channel: Channel): Dialect {
  const method = protobufMethod('ModelInfer') as MethodOf<Inference, Inference>;
  return {
    ask: (name, question, options) => channel.request(declaredMethod(name), question, options),
    infer: (request, options) => channel.invoke(method, request, options),
  };
}

function target(call: RestCall, model: Partial<ModelName>): CallOptions {
  const [httpMethod, pattern] = REST_CALLS[call];
  return { httpMethod, httpPath: pattern.replace('*', pathOf(model)) };
}

/** Puts the text of `{"error": ...}` in place of that JSON. */
function unwrapError(thrown: unknown): never {
  const error = asError(thrown);
  const { errorText: body = '', message } = error;
  let errorText: unknown;
  try {
    errorText = (JSON.parse(body) as { error?: unknown }).error;
  } catch {
    // A proxy's page, or a failure that is not the server's.
  }
  const at = message.indexOf(printable(body.slice(0, 8)));
  if (typeof errorText !== 'string' || at < 0) throw error;
  throw Object.assign(error, { errorText, message: message.slice(0, at) + printable(errorText, 2000) });
}

const isProbe = (name: Query): boolean => name === 'ServerLive' || name.endsWith('Ready');

function messageIn(name: Query, json: string): unknown {
  try {
    const whole = name === 'RepositoryIndex' ? `{"models":${json}}` : json;
    return declaredMethod(name).response.decode(Buffer.from(whole), 'proto-json');
  } catch (thrown) {
    throw inContext(`the reply to ${name}`, asError(thrown), { rpcCode: RpcCode.ERESPONSE });
  }
}

export function restDialect(channel: Channel, binary: boolean): Dialect {
  const method = restMethod('ModelInfer') as MethodOf<Inference, Inference>;
  return {
    async ask(name, question, options) {
      const { key, byte_size } = question;
      const attachment =
        key === undefined ? undefined : Buffer.from(JSON.stringify({ key, offset: 0, byte_size }));
      try {
        const reply = await channel.invoke(restMethod(name), question as never, {
          ...options,
          ...target(name, question),
          attachment,
        });
        const json = reply.attachment.toString();
        reply.attachment.dispose();
        return isProbe(name) ? { live: true, ready: true } : messageIn(name, json);
      } catch (thrown) {
        // Servers differ in the status with which they say no.
        const saysNo = thrown instanceof TensorwireError && [400, 404, 503].includes(thrown.httpStatus ?? 0);
        return isProbe(name) && saysNo ? { live: false, ready: false } : unwrapError(thrown);
      }
    },

    async infer(request, options) {
      // Triton takes the request's parameter only for outputs that are not listed.
      const chosen = new Map(
        Array.from(request.chosen ?? [], ([name, own]) => [
          name,
          binary && Object.keys(own).length === 0 ? { binary_data: true } : own,
        ]),
      );
      const parameters =
        binary && chosen.size === 0 ? { ...request.parameters, [WANTS_BINARY]: true } : request.parameters;
      const { maxBodySize } = channel.connections.settings;
      const { bytes, jsonSize } = await writeBody(
        'inputs',
        { ...request, parameters, chosen },
        () => binary,
        maxBodySize,
      );
      try {
        const userFields = userFieldMap(options.userFields ?? {});
        if (jsonSize !== undefined) userFields?.set(JSON_SIZE, String(jsonSize));
        const where = target('ModelInfer', { name: request.model, version: request.version });
        return await channel
          .invoke(method, request, { ...options, ...where, userFields, attachment: bytes })
          .catch(unwrapError);
      } finally {
        bytes.dispose();
      }
    },
  };
}
