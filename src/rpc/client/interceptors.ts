// A call and its reply, as a program and its interceptors see them.
import type { StreamOptions } from '../../protocol/stream/options.js';
import type { ContentType } from '../../schema/content-type.js';
import type { Attachments } from '../../schema/message-type.js';
import type { Tensors } from '../../schema/payload/layout.js';
import type { Payload } from '../../schema/payload/raw.js';
import type { Stream } from '../stream.js';
import type { BaseCallOptions } from './options.js';

export const HTTP_METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'] as const;

export interface CallOptions extends BaseCallOptions, Attachments {
  readonly contentType?: ContentType;
  /** By name, tensors for the reply to fill in place of pooled memory. Such a call gets no backup request. */
  readonly into?: Tensors;
  /** Over HTTP: the path and query to post to in place of the method's own, as for a RESTful mapping. */
  readonly httpPath?: string;
  /** Over HTTP, in place of POST. */
  readonly httpMethod?: (typeof HTTP_METHODS)[number];
  /** Opens streams with the call: a count, or options with a `count` of 1 unless set. */
  readonly streams?: number | (StreamOptions & { readonly count?: number });
}

export interface Reply<M = unknown> extends Payload<M> {
  /** The server that answered. */
  readonly endpoint: string;
  readonly contentType: ContentType;
  readonly userFields: Map<string, string>;
  /** As many as the call asked for. */
  readonly streams: readonly Stream[];
}

export interface OutgoingCall {
  readonly service: string;
  readonly method: string;
  /** For a stream of requests, the iterable. */
  readonly message: unknown;
  readonly options: CallOptions;
}

/** Wraps a whole call, with its retries; after a stream of replies, the reply's message is undefined. `next` takes a message or options to use in place of the call's. */
export type ClientInterceptor = (
  call: OutgoingCall,
  next: (changes?: Partial<Pick<OutgoingCall, 'message' | 'options'>>) => Promise<Reply>,
) => Promise<Reply>;

/** Runs the interceptors from `index` on, around `send`. It never throws. */
export function intercepted(
  interceptors: readonly ClientInterceptor[],
  call: OutgoingCall,
  send: (call: OutgoingCall) => Promise<Reply>,
  index = 0,
): Promise<Reply> {
  const interceptor = interceptors[index];
  if (interceptor === undefined) return send(call);
  return new Promise((resolve) => {
    resolve(
      interceptor(call, (changes) => intercepted(interceptors, { ...call, ...changes }, send, index + 1)),
    );
  });
}
