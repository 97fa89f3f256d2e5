// The functions that a channel makes of a service's methods.
import type { Compression } from '../../protocol/compression.js';
import type { Payload } from '../../schema/payload/raw.js';
import type { MethodTypes } from '../../schema/service.js';
import type { StreamItem } from '../server/server-call.js';
import type { CallOptions, Reply } from './interceptors.js';

/** A stream of requests. Each is asked for once the one before has been written, whose memory can then be reused. */
export type Requests<M = unknown> = AsyncIterable<StreamItem<M>> | Iterable<StreamItem<M>>;

/** One reply of a stream. Its attachment and tensors are yours to dispose of. */
export interface StreamedReply<M = unknown> extends Payload<M> {
  /** The address of the server that sent the reply. */
  readonly endpoint: string;
  /** How the reply was compressed on the wire. */
  readonly compression: Compression;
}

/** A stream of replies. The call starts when the first is asked for, and is cancelled if the loop is left early. */
export interface Replies<M = unknown> extends AsyncIterableIterator<StreamedReply<M>> {
  /** The server's reply headers once the first reply has come, and its user fields too once the stream has ended. */
  readonly userFields: ReadonlyMap<string, string>;
}

/** What a client's method takes: one request, a stream of them, or either if the method has no declarations. */
type InputOf<T extends MethodTypes> =
  | (true extends T['requestStream' & keyof T] ? Requests<T['requestInput']> : never)
  | (T extends { requestStream: true } ? never : T['requestInput']);

/** What a client's method returns: a promise of one reply, a stream of them, or both if it has no declarations. */
type OutputOf<T extends MethodTypes> = (true extends T['responseStream' & keyof T]
  ? Replies<T['response']>
  : unknown) &
  (T extends { responseStream: true } ? unknown : Promise<Reply<T['response']>>);

/** What `Channel.client` returns: a function for each method of a service, which takes a request and call options. */
export type Client<Methods> = {
  readonly [Name in keyof Methods]: Methods[Name] extends MethodTypes
    ? (input: InputOf<Methods[Name]>, options?: CallOptions) => OutputOf<Methods[Name]>
    : never;
};
