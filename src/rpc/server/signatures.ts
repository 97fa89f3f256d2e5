// Holds the methods of a user's service to the tensors that they are declared to take and give.
import { checkObject } from '../../core/checks.js';
import { asError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { tensorMap } from '../../schema/payload/layout.js';
import { checkSignature, checkTensors, type Signature } from '../../schema/signature.js';
import { refusal } from '../message-options.js';
import { checkReply } from './pack-reply.js';
import type { ServerCall, ServerReply, StreamedRequest, StreamItem } from './server-call.js';
import { checkNames, type Route } from './services.js';

/** Runs checks of what a client has sent, whose errors are meant for it. */
export function refusing<T>(check: () => T): T {
  try {
    return check();
  } catch (thrown) {
    throw refusal(RpcCode.EREQUEST, asError(thrown));
  }
}

function signed(route: Route, signature: Signature): Route {
  const checkInputs = ({ tensors }: Pick<StreamedRequest, 'tensors'>): void => {
    refusing(() => {
      checkTensors(signature, 'inputs', tensors);
    });
  };
  const checked = <T extends StreamItem>(reply: T): T => {
    checkTensors(signature, 'outputs', tensorMap('tensors', checkReply(reply).tensors ?? []));
    return reply;
  };
  async function* checkedRequests(requests: AsyncIterable<StreamedRequest<never>>): typeof requests {
    for await (const request of requests) {
      checkInputs(request);
      yield request;
    }
  }
  const run = (call: ServerCall<never>): unknown => {
    if (call.streamed) call.streamed = checkedRequests(call.streamed);
    else checkInputs(call);
    return route.handle(call);
  };
  async function* checkedReplies(call: ServerCall<never>): AsyncGenerator<StreamItem, unknown> {
    let returned: unknown;
    // A loop alone would lose what the handler returns.
    async function* replies(): AsyncGenerator<StreamItem> {
      returned = yield* (await run(call)) as AsyncGenerator<StreamItem, unknown>;
    }
    for await (const reply of replies()) yield checked(reply);
    return returned;
  }
  const checkedReply = async (call: ServerCall<never>): Promise<ServerReply> =>
    checked((await run(call)) as ServerReply);
  return { ...route, signature, handle: route.responseStream ? checkedReplies : checkedReply };
}

export function withSignatures(
  routes: readonly Route[],
  signatures: Readonly<Record<string, Signature | undefined>> = {},
): Route[] {
  checkObject('signatures', signatures);
  checkNames(
    'signatures',
    signatures,
    routes[0]?.name.service ?? 'the service',
    routes.map(({ name }) => name.method),
  );
  return routes.map((route) => {
    const { method } = route.name;
    const given = Object.hasOwn(signatures, method) ? signatures[method] : undefined;
    if (given === undefined) return route;
    checkObject(`signatures.${method}`, given);
    return signed(route, checkSignature(`signatures.${method}.`, given));
  });
}
