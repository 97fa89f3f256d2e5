// A call and its reply, as a program and its interceptors see them.
import type { StreamOptions } from '../../protocol/stream/options.js';
import type { ContentType } from '../../schema/content-type.js';
import type { Attachments } from '../../schema/message-type.js';
import type { Tensors } from '../../schema/payload/layout.js';
import type { Payload } from '../../schema/payload/raw.js';
import type { Stream } from '../stream.js';
import type { BaseCallOptions } from './options.js';

/** The verbs that a call over HTTP can use. */
export const HTTP_METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'] as const;

/** The options of one call. They override the channel's defaults. */
export interface CallOptions extends BaseCallOptions, Attachments {
  /** How the message is encoded. The default is the channel's. */
  readonly contentType?: ContentType;
  /** Your own tensors, by name, for the reply to fill in place of new memory. Such a call gets no backup request. */
  readonly into?: Tensors;
  /** Over HTTP, the path and query to call in place of the method's own, as for a RESTful mapping. */
  readonly httpPath?: string;
  /** Over HTTP, the verb to use. The default is POST. */
  readonly httpMethod?: (typeof HTTP_METHODS)[number];
  /** Over baidu_std, opens streams of bytes with the call. Give their number, or their options. */
  readonly streams?:
    | number
    | (StreamOptions & {
        /** The number of streams to open. The default is 1. */
        readonly count?: number;
      });
}

/** The result of a successful call. Its attachment and tensors are yours to dispose of. */
export interface Reply<M = unknown> extends Payload<M> {
  /** The address of the server that answered. */
  readonly endpoint: string;
  /** How the reply's message was encoded on the wire. */
  readonly contentType: ContentType;
  /** The user fields that the server sent, which over HTTP and gRPC are headers and metadata. */
  readonly userFields: Map<string, string>;
  /** The streams that the call's `streams` option opened. It is empty without that option. */
  readonly streams: readonly Stream[];
}

/** A call that is about to be sent, as a client's interceptor sees it. */
export interface OutgoingCall {
  /** The name of the service that is being called. */
  readonly service: string;
  /** The name of the method that is being called. */
  readonly method: string;
  /** The request's message or, for a stream of requests, the iterable. */
  readonly message: unknown;
  /** The options that were given to this call, without the channel's defaults. */
  readonly options: CallOptions;
}

/**
 * Wraps a whole call, with its retries. `next` sends it, and can be given another message or other options. For a
 * stream of replies, `next` resolves after the last one, with a reply whose message is undefined.
 */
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
