// Calls to methods that are declared with `stream`. Once its stream has opened, such a call is driven from here.
import { ignore } from '../../core/abort.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { invalid } from '../../core/checks.js';
import { asError, fieldError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { ClientStream } from '../../protocol/call-stream.js';
import { COMPRESSIONS, compressTypeOf } from '../../protocol/compression.js';
import { readError, replyError, ReplyReceiver } from '../../protocol/reply-receiver.js';
import { CALL_ENDED } from '../../protocol/status.js';
import { disposePayload, type Payload } from '../../schema/payload/raw.js';
import type { StreamItem } from '../server/server-call.js';
import type { Call } from './call.js';
import type { Replies, Requests, StreamedReply } from './client-types.js';
import type { Reply } from './interceptors.js';

/** Gives what a new call does once its stream has opened. `input` is what the caller gave, as the interceptors have left it. */
export type Converse = (call: Call, input: unknown) => (stream: ClientStream, endpoint: string) => void;
/** Makes the call, through the interceptors. */
type Start = (converse: Converse) => Promise<Reply>;

async function writeRequest(
  { method, request, settings }: Call,
  stream: ClientStream,
  item: StreamItem,
): Promise<void> {
  if (typeof item !== 'object' || (item as unknown) === null || !('message' in item))
    throw invalid('a request', item, 'each one of a stream must be { message }');
  const compressType =
    item.compression === undefined ? settings.compressType : compressTypeOf(item.compression);
  // gRPC names a call's compression once.
  if (compressType !== 0 && compressType !== settings.compressType)
    throw invalid('compression', item.compression, 'in a stream it must be "none", or that of the call');
  await stream.write(
    method.request.packShared(item.message as never, item, request.contentType ?? 0),
    compressType,
  );
}

/** Never rejects: a request that cannot be had or sent fails the call, so that the server cannot take the rest for the whole. */
async function writeRequests(call: Call, stream: ClientStream, requests: Requests): Promise<void> {
  let isWriting = false;
  try {
    const iterator =
      Symbol.asyncIterator in requests ? requests[Symbol.asyncIterator]() : requests[Symbol.iterator]();
    // Not at its next request, which may never come.
    call.onSettled = () => void (async () => iterator.return?.())().catch(ignore);
    for (let step; !(step = await iterator.next()).done && !call.settled; isWriting = false) {
      isWriting = true;
      await writeRequest(call, stream, step.value);
    }
    call.onSettled = undefined;
    if (!call.settled) stream.endWrites();
  } catch (thrown) {
    // The server has ended the call, and reading tells how.
    if (thrown === CALL_ENDED) return;
    const details = { code: 'ABORTED', rpcCode: RpcCode.ECANCELED, remote: false, cause: thrown } as const;
    call.fail(isWriting ? asError(thrown) : inContext('its requests failed', asError(thrown), details));
  }
}

/** Undefined at the orderly end. It throws the call's failure. */
async function readReply(
  call: Call,
  stream: ClientStream,
  endpoint: string,
): Promise<StreamedReply | undefined> {
  const receiver = new ReplyReceiver(call, stream.meta, call.channel.connections.settings);
  try {
    const compressType = await stream.read(receiver);
    if (compressType === undefined || call.settled) return undefined;
    return {
      ...(receiver.take() as Payload<unknown>),
      endpoint,
      compression: COMPRESSIONS[compressType] ?? 'none',
    };
  } catch (thrown) {
    throw readError(thrown);
  } finally {
    receiver.abandon();
  }
}

/** For a stream of requests that has one reply. */
export function oneReply(start: Start): Promise<Reply> {
  const finish = async (call: Call, stream: ClientStream, endpoint: string): Promise<void> => {
    const replies: StreamedReply[] = [];
    try {
      for (let reply; replies.length < 2 && (reply = await readReply(call, stream, endpoint));)
        replies.push(reply);
      if (replies.length !== 1 || call.settled)
        throw replyError(
          fieldError('BAD_FRAME', 'the number of replies', replies.length, 'this method has one', 1),
        );
      call.succeed(replies[0], stream.meta);
    } catch (thrown) {
      replies.forEach(disposePayload);
      call.fail(asError(thrown));
    }
  };
  return start((call, input) => (stream, endpoint) => {
    void writeRequests(call, stream, input as Requests);
    void finish(call, stream, endpoint);
  });
}

const unreadError = (): TensorwireError =>
  new TensorwireError('ABORTED', 'its replies were left unread', { rpcCode: RpcCode.ECANCELED });

type Opened = readonly [Call, ClientStream, endpoint: string];

async function* repliesOf(
  [call, stream, endpoint]: Opened,
  userFields: Map<string, string>,
): AsyncGenerator<StreamedReply> {
  const noteFields = (): void => {
    for (const [key, value] of stream.meta.userFields ?? []) userFields.set(key, value);
  };
  try {
    for (let reply; !call.settled && (reply = await readReply(call, stream, endpoint));) {
      if (userFields.size === 0) noteFields();
      yield reply;
    }
    noteFields();
    call.succeed({ message: undefined, attachment: new IOBuf() }, stream.meta);
  } catch (thrown) {
    call.fail(asError(thrown));
  }
}

/** For a stream of replies. Each is read only when it is asked for. */
export function replyStream(start: Start): Replies {
  const userFields = new Map<string, string>();
  // An interceptor may make the call more than once.
  const calls = new Set<Call>();
  let left = false;
  async function* replies(): AsyncGenerator<StreamedReply> {
    const opened: Opened[] = [];
    let wake: (more: boolean) => void = ignore;
    const ended = start((call, input) => {
      if (left) throw unreadError();
      for (const earlier of calls) if (earlier.settled) calls.delete(earlier);
      calls.add(call);
      return (stream, endpoint) => {
        if (call.method.requestStream) void writeRequests(call, stream, input as Requests);
        opened.push([call, stream, endpoint]);
        wake(true);
      };
    });
    const over = ended.then(ignore, ignore);
    while (opened.length > 0 || (await Promise.race([new Promise((resolve) => (wake = resolve)), over])))
      yield* repliesOf(opened.shift() as Opened, userFields);
    if (left) return;
    left = true;
    const { message, attachment, tensors, endpoint } = await ended;
    // An interceptor has answered in the server's place.
    if (message !== undefined) yield { message, attachment, tensors, endpoint, compression: 'none' };
  }
  const generator = replies();
  // A generator would first wait for the reply that has been asked for, which may never come.
  const leaving =
    <T, R>(finish: (value: T) => R) =>
    (value: T): R => {
      left = true;
      for (const call of calls) if (!call.settled) call.fail(unreadError());
      return finish(value);
    };
  return Object.assign(generator, {
    userFields,
    return: leaving(generator.return.bind(generator)),
    throw: leaving(generator.throw.bind(generator)),
  });
}
