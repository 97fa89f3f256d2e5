import type { PackedRequest } from '../../protocol/client.js';
import type { MessageMeta, RequestMeta } from '../../protocol/meta.js';
import type { Stream } from '../stream.js';

/** What came with a reply's payload. */
export interface ReplyContext {
  readonly meta: MessageMeta;
  readonly endpoint: string;
  readonly streams: readonly Stream[];
}

/** What to ask, and how to read the answer. */
export interface Request<T = unknown, Result = T> extends PackedRequest<T> {
  readonly method: RequestMeta;
  /** Whether running its handler twice is harmless. */
  readonly idempotent?: boolean | undefined;
  /** Makes the call's result, if that is more than the payload. */
  finish?(payload: T, context: ReplyContext): Result;
}
