// A call to a method that is declared with `stream`, between our own peers. The call offers one stream, and carries the
// request unless that is streamed too. The stream's bytes, however they are cut into its messages, are gRPC's
// envelopes. Their flags are a compress type for a message, or else say that an RpcMeta follows.
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { asError, fieldError, limitError, TensorwireError } from '../../../core/errors.js';
import { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import type { MessageForm } from '../../../schema/attachment-field.js';
import { ByteSource } from '../../body/byte-source.js';
import { enveloped, readPrefix } from '../../body/envelope.js';
import { packBody } from '../../body/pack-body.js';
import { readBody } from '../../body/read-body.js';
import { read, type Reading } from '../../body/reading.js';
import type { ClientStream, PackedMessage, Receiver, ServerStream } from '../../call-stream.js';
import type { MessageMeta } from '../../meta.js';
import type { ReceiveBudget } from '../../receive-budget.js';
import { CALL_ENDED, remoteError, type Refusal } from '../../status.js';
import { newMeta, readMeta, refusalIn, refusalMeta, writeMeta, type RpcMeta } from '../wire/meta.js';
import type { StreamEnd } from './stream-end.js';

/** The user fields that a server sends ahead of its replies. */
const HEADERS = 0x40;
/** The sender has no more messages. From a server, it has the call's outcome. */
const END = 0x80;

/** Well within the frame limit of a peer that has lowered it, which can then refuse the message and say why. */
const PIECE = 256 * 1024;

const writer = new ProtoWriter();

/** It takes a stream's messages only as they are wanted, so that the stream's window holds the peer back. */
class StreamSource extends ByteSource {
  readonly #end: StreamEnd;
  #taking = false;

  constructor(end: StreamEnd, budget: ReceiveBudget | undefined) {
    super(budget);
    this.#end = end;
  }

  protected override resume(): void {
    if (!this.#taking && !this.failure) void this.#take();
  }

  async #take(): Promise<void> {
    this.#taking = true;
    try {
      while (this.starved) {
        const message = await this.#end.inbox.take();
        if (message === undefined)
          throw new TensorwireError('CONNECTION', 'the stream closed before its call had ended', {
            rpcCode: RpcCode.EEOF,
          });
        const { length } = message;
        if (this.failure) message.dispose();
        this.bytes.appendMove(message);
        this.onBytes(length);
      }
    } catch (thrown) {
      this.fail(asError(thrown));
    }
    this.#taking = false;
  }
}

/** What both sides do. */
abstract class StreamingCall {
  /** Of what the peer sends. */
  readonly meta: MessageMeta;
  readonly contentType: number;
  protected readonly end: StreamEnd;
  protected readonly source: ByteSource;
  readonly #form: MessageForm;

  /** `form` is that of the messages which it writes. */
  constructor(end: StreamEnd, contentType: number, form: MessageForm, budget?: ReceiveBudget) {
    this.meta = { ...newMeta(0n), contentType };
    this.contentType = contentType;
    this.end = end;
    this.source = new StreamSource(end, budget);
    this.#form = form;
  }

  read(receiver: Receiver): Promise<number | undefined> {
    return read(this.#read(receiver));
  }

  *#read(receiver: Receiver): Reading<number | undefined> {
    const { source, contentType } = this;
    const { settings } = this.end.connection;
    for (let prefix; (prefix = yield* readPrefix(source));) {
      const { flags, size } = prefix;
      if (flags < HEADERS) {
        yield* readBody(source, size, { contentType, compressType: flags }, settings, receiver);
        return flags;
      }
      if (flags !== HEADERS && flags !== END)
        throw fieldError(
          'BAD_FRAME',
          "an envelope's flags",
          flags,
          `they must be below 4, ${HEADERS} or ${END}`,
        );
      if (size > settings.maxMetaSize)
        throw limitError('meta_size', size, settings.maxMetaSize, 'maxMetaSize');
      yield* source.expect(size);
      this.onMeta(readMeta(new ProtoReader('RpcMeta', source.bytes.cutBytes(size))), flags === END);
      if (flags === END) break;
    }
    return undefined;
  }

  async write(message: PackedMessage, compressType: number): Promise<void> {
    const format = { contentType: this.contentType, compressType };
    const body = await packBody(message, format, this.#form, this.end.connection.settings.maxBodySize);
    try {
      await this.#send(enveloped(compressType, body));
    } catch (thrown) {
      // Otherwise the peer has ended the call, and reading tells how.
      throw ['BUFFER_DETACHED', 'DEVICE'].includes(asError(thrown).code) ? thrown : CALL_ENDED;
    }
  }

  protected abstract onMeta(meta: RpcMeta, last: boolean): void;

  /** Throws if it is too large. A failure to send it shows as the stream's. */
  protected sendMeta(flags: number, meta: RpcMeta): void {
    writeMeta(writer.begin(), meta);
    const [bytes, { maxMetaSize }] = [writer.finish(), this.end.connection.settings];
    if (bytes.length > maxMetaSize) throw limitError('meta_size', bytes.length, maxMetaSize, 'maxMetaSize');
    this.#send(enveloped(flags, new IOBuf().appendCopy(bytes))).catch(() => undefined);
  }

  /** In messages that any peer takes, and that the window can hold back. All are queued now. */
  async #send(bytes: IOBuf): Promise<void> {
    try {
      const writes = [];
      while (bytes.length > 0) writes.push(this.end.write(bytes.cut(Math.min(PIECE, this.end.chunkSize))));
      await Promise.all(writes);
    } finally {
      bytes.dispose();
    }
  }
}

export class StreamingClientCall extends StreamingCall implements ClientStream {
  #hasHeaders = false;
  #answered = false;

  endWrites(): void {
    this.sendMeta(END, newMeta(0n));
  }

  close(error: TensorwireError): void {
    this.source.fail(error);
    this.end.discard();
    if (this.#answered) this.end.finish(true);
    else this.end.abort(error);
  }

  protected override onMeta(meta: RpcMeta, last: boolean): void {
    if (this.#hasHeaders && !last)
      throw fieldError('BAD_FRAME', "an envelope's flags", HEADERS, 'headers come once');
    [this.#hasHeaders, this.#answered] = [true, last];
    if (meta.userFields)
      this.meta.userFields = new Map([...(this.meta.userFields ?? []), ...meta.userFields]);
    const refusal = refusalIn(meta);
    if (refusal) throw remoteError({ ...refusal, userFields: this.meta.userFields });
  }
}

export class StreamingServerCall extends StreamingCall implements ServerStream {
  /** The call's own, until its headers have been sent. */
  #request: RpcMeta | undefined;

  constructor(end: StreamEnd, request: RpcMeta, form: MessageForm, budget: ReceiveBudget) {
    super(end, request.contentType, form, budget);
    this.#request = request;
  }

  override async write(message: PackedMessage, compressType: number): Promise<void> {
    this.#sendHeaders();
    await super.write(message, compressType);
  }

  finish(userFields: ReadonlyMap<string, string> | undefined, refusal?: Refusal): void {
    try {
      this.#sendHeaders();
      this.sendMeta(
        END,
        refusal
          ? refusalMeta(0n, refusal)
          : { ...newMeta(0n), userFields: userFields && new Map(userFields) },
      );
    } catch (thrown) {
      if (refusal === undefined) throw thrown;
      this.end.abort(asError(thrown));
    }
    this.source.fail(CALL_ENDED);
    this.end.finish(true);
  }

  protected override onMeta(_: RpcMeta, last: boolean): void {
    if (!last) throw fieldError('BAD_FRAME', "an envelope's flags", HEADERS, 'only a server sends headers');
  }

  #sendHeaders(): void {
    const userFields = this.#request?.replyHeaders;
    this.#request = undefined;
    if (userFields?.size) this.sendMeta(HEADERS, { ...newMeta(0n), userFields });
  }
}
