// From a method and a call's options to its request, and from what was read to its reply.
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { checkChoice, checkFunction, checkInteger, checkText, invalid } from '../../core/checks.js';
import { asError } from '../../core/errors.js';
import type { PackedRequest } from '../../protocol/client.js';
import { checkStreamOptions, MAX_STREAMS } from '../../protocol/stream/options.js';
import { CONTENT_TYPES, contentTypeOf } from '../../schema/content-type.js';
import { tensorMap } from '../../schema/payload/layout.js';
import type { Packed } from '../../schema/payload/raw.js';
import { isStreaming, payloadOf, type AnyMethod } from '../../schema/service.js';
import type { Prepacked } from '../prepacked.js';
import { callError, type Finish } from './call.js';
import { HTTP_METHODS, type CallOptions, type Reply } from './interceptors.js';
import { checkPath } from './options.js';

export interface RequestOptions extends Omit<CallOptions, 'into'> {
  /** Whatever the method's reply takes as its destination. */
  readonly into?: unknown;
  readonly prepacked?: Prepacked | undefined;
}

/** Runs `pack`, and sees to it that the call's `onRelease` runs once, whether or not that throws. */
export function packing<T extends { readonly attachment: IOBuf }>(
  method: AnyMethod,
  target: string,
  { onRelease }: RequestOptions,
  pack: () => T,
): T {
  if (onRelease !== undefined) checkFunction('onRelease', onRelease);
  try {
    const packed = pack();
    if (onRelease) void packed.attachment.dropped().then(onRelease);
    return packed;
  } catch (thrown) {
    if (onRelease) queueMicrotask(onRelease);
    throw callError(method, target, asError(thrown));
  }
}

export function requestOf(
  method: AnyMethod,
  given: unknown,
  options: RequestOptions,
  defaultType: number,
  maxBodySize: number,
): PackedRequest {
  const { name, request, response, shares } = method;
  checkText('service', name.service);
  checkText('method', name.method);
  const contentType =
    method.contentType ??
    (options.contentType === undefined ? defaultType : contentTypeOf(options.contentType));
  const asked = typeof options.streams === 'number' ? { count: options.streams } : options.streams;
  const streams = asked && {
    settings: checkStreamOptions(asked, maxBodySize),
    count: checkInteger('streams', asked.count ?? 1, 1, MAX_STREAMS),
  };
  const wanted = options.into as never;
  const into =
    options.into === undefined ? undefined : (response.destinationsOf?.(wanted) ?? tensorMap('into', wanted));
  if (streams && isStreaming(method))
    throw invalid('streams', options.streams, 'the method is declared with a stream of its own');
  const httpPath = options.httpPath === undefined ? undefined : checkPath('httpPath', options.httpPath);
  const httpMethod =
    options.httpMethod === undefined
      ? undefined
      : checkChoice('httpMethod', options.httpMethod, HTTP_METHODS);
  const answered = method.requestStream ? undefined : { message: given, tensors: options.tensors };
  const reply: PackedRequest['reply'] = (type) => response.reader(type, answered);
  const { message, attachment, messageTail } = method.requestStream
    ? noRequest(given, options)
    : (options.prepacked?.share(given, contentType) ??
      request.packShared(given as never, options, contentType));
  return {
    message,
    attachment,
    messageTail,
    shares,
    contentType,
    streams,
    into,
    reply,
    httpPath,
    httpMethod,
  };
}

/** The call that opens a stream of requests carries none. */
function noRequest(requests: unknown, options: RequestOptions): Packed {
  if (
    typeof requests !== 'object' ||
    !requests ||
    !(Symbol.asyncIterator in requests || Symbol.iterator in requests)
  )
    throw invalid('requests', requests, 'the method takes a stream, which is an iterable of { message }');
  for (const name of ['attachment', 'tensors'] as const)
    if (options[name] !== undefined)
      throw invalid(name, options[name], 'in a stream, each request has its own');
  return { message: NO_BYTES, attachment: new IOBuf() };
}

export const asReply: Finish<Reply> = ({ response }, read, meta, endpoint, streams) => {
  const { message, attachment = new IOBuf(), tensors = new Map<never, never>() } = payloadOf(response, read);
  const contentType = CONTENT_TYPES[meta.contentType] ?? 'protobuf';
  const userFields = meta.userFields ?? new Map<string, string>();
  return { message, attachment, tensors, endpoint, contentType, userFields, streams };
};

export const asMessage: Finish<unknown> = ({ response }, read) => payloadOf(response, read).message;
