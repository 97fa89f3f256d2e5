// The functions that a channel makes of a service's methods.
import type { Compression } from '../../protocol/compression.js';
import type { Payload } from '../../schema/payload/raw.js';
import type { MethodTypes } from '../../schema/service.js';
import type { StreamItem } from '../server/server-call.js';
import type { CallOptions, Reply } from './interceptors.js';

/** A stream of requests. Each is asked for once the one before has been written, so its memory can then be reused. */
export type Requests<M = unknown> = AsyncIterable<StreamItem<M>> | Iterable<StreamItem<M>>;

/** One reply of a stream. Its attachment and tensors are the caller's. */
export interface StreamedReply<M = unknown> extends Payload<M> {
  /** The server that answers. */
  readonly endpoint: string;
  readonly compression: Compression;
}

/** A stream of replies. The call starts when the first is asked for, and is cancelled if the loop is left early. */
export interface Replies<M = unknown> extends AsyncIterableIterator<StreamedReply<M>> {
  /** It has the server's reply headers by the first reply, and its user fields too by the end. */
  readonly userFields: ReadonlyMap<string, string>;
}

/** What a method with no declarations may be is both. */
type InputOf<T extends MethodTypes> =
  | (true extends T['requestStream' & keyof T] ? Requests<T['requestInput']> : never)
  | (T extends { requestStream: true } ? never : T['requestInput']);

type OutputOf<T extends MethodTypes> = (true extends T['responseStream' & keyof T]
  ? Replies<T['response']>
  : unknown) &
  (T extends { responseStream: true } ? unknown : Promise<Reply<T['response']>>);

/** A function for each method of a service. */
export type Client<Methods> = {
  readonly [Name in keyof Methods]: Methods[Name] extends MethodTypes
    ? (input: InputOf<Methods[Name]>, options?: CallOptions) => OutputOf<Methods[Name]>
    : never;
};
