import { asBytes, type Bytes } from '../core/buffer/bytes.js';
import { IOBuf } from '../core/buffer/iobuf.js';
import { checkObject, checkText, invalid } from '../core/checks.js';
import type { Device } from '../core/device/device.js';
import { asError, fieldError, inContext } from '../core/errors.js';
import { formOf, type MessageForm } from './attachment-field.js';
import { contentTypeOf, type ContentType } from './content-type.js';
import { decodeMessage } from './decode.js';
import { encodeMessage } from './encode.js';
import { jsonToBinary, type JsonDialect } from './json-to-binary.js';
import { jsonBytes, jsonText } from './json-writer.js';
import { FieldScanner, type Run } from './payload/field-scanner.js';
import type { Fills, PayloadReader, Placer } from './payload/filling.js';
import { bindLayout, type BoundLayout } from './payload/layout-parts.js';
import { readDescribed } from './payload/layout-read.js';
import { annotated, writeDescribed, writeListed } from './payload/layout-write.js';
import { tensorMap, type Layout, type Tensors } from './payload/layout.js';
import type { MessageLimits } from './payload/limits.js';
import { atOnce, Meter, type Paced } from './payload/meter.js';
import {
  decodeWith,
  readOpaque,
  sharedAttachment,
  type AnsweredRequest,
  type Packed,
  type Payload,
} from './payload/raw.js';
import { planOf, type Message, type Plan } from './plan.js';
import type * as protobuf from './reflection.js';

/** What can be sent with a message: raw bytes or tensors. Either is sent by reference, and stays yours. */
export interface Attachments {
  /** Raw bytes to send after the message. Leave them unchanged until they have been sent. */
  readonly attachment?: IOBuf | Bytes | undefined;
  /** The tensors that the message's layout describes. Leave them unchanged until they have been sent. */
  readonly tensors?: Tensors | undefined;
}

/** The options of `MessageType.pack`. */
export interface PackOptions extends Attachments {
  /** How the message is encoded. The default is `protobuf`. */
  readonly contentType?: ContentType;
  /** The request that this message answers, for a layout that takes a reply's shapes from it. */
  readonly request?: {
    /** The request's message. */
    readonly message: object;
    /** The tensors that came with the request. */
    readonly tensors?: Tensors | undefined;
  };
}

/** The options of `MessageType.unpack`. */
export interface UnpackOptions extends MessageLimits, Pick<PackOptions, 'contentType' | 'request'> {
  /** Your own tensors, by name, to fill in place of new memory. Each must be in the message, with its dtype and shape. */
  readonly into?: Tensors;
  /** Where new tensors are allocated. The default is `cpu`. */
  readonly device?: Device;
}

/** By content type. */
const DIALECTS: readonly (JsonDialect | undefined)[] = [
  undefined,
  { mapping: 'json', ignoreUnknown: true },
  { mapping: 'proto-json', ignoreUnknown: true },
];
const BY_HAND: JsonDialect = { mapping: 'either', ignoreUnknown: false };
const NO_NAMES = new Set<string>();
const NO_RUNS: readonly Run[] = [];
const EMPTY_OBJECT = Buffer.from('{}');
const orEmptyObject = (text: Uint8Array): Uint8Array => (text.length === 0 ? EMPTY_OBJECT : text);

/** Encodes and decodes one message type of a schema, with no socket. Get one from `Schema.message`. */
export class MessageType<Output = Message, Input = Message> {
  readonly #plan: Plan;
  readonly #layout: BoundLayout | undefined;
  /** @internal */
  readonly form: MessageForm;

  /** @internal */
  constructor(type: protobuf.Type, layout: Layout<Message> | undefined) {
    this.form = formOf(type);
    this.#plan = planOf(type);
    this.#layout = layout && bindLayout(layout, this.#plan);
  }

  /** The type's full name, including its package. */
  get name(): string {
    return this.#plan.name;
  }

  /** @internal */
  get plan(): Plan {
    return this.#plan;
  }

  /** @internal */
  get layout(): BoundLayout | undefined {
    return this.#layout;
  }

  /** Serializes a message, as protobuf by default. An unknown key or a value that does not fit throws, naming its field. */
  encode(message: Input, contentType?: ContentType): Uint8Array {
    return new Uint8Array(this.#fromBinary(encodeMessage(this.#plan, message), contentTypeOf(contentType)));
  }

  /** Parses a serialized message, as protobuf by default. Malformed bytes throw `BAD_MESSAGE`. */
  decode(bytes: Bytes, contentType?: ContentType): Output {
    return atOnce(this.#decode(asBytes('bytes', bytes), contentTypeOf(contentType), new Meter())) as Output;
  }

  /** Parses JSON that a person wrote, in protobuf's standard mapping or brpc's. Unlike `decode`, it refuses unknown fields. */
  parse(json: string): Output {
    return atOnce(this.#fromJson(Buffer.from(checkText('json', json)), BY_HAND, new Meter())) as Output;
  }

  /** Converts a message to protobuf's standard JSON mapping, as a value for `JSON.stringify`. */
  toJson(message: Input): unknown {
    return JSON.parse(
      jsonText(this.#plan, this.#asReceived(encodeMessage(this.#plan, message)), 'proto-json'),
    );
  }

  /**
   * Serializes a message with its tensors. The attachment refers to their memory, so dispose of it when you are done.
   * Tensors that a layout keeps in the message's fields are copied.
   */
  pack(message: Input, options: PackOptions = {}): Packed {
    checkObject('options', options);
    const packed = this.packShared(message, options, contentTypeOf(options.contentType), requestIn(options));
    if (packed.messageTail === undefined) return { ...packed, message: new Uint8Array(packed.message) };
    return joinTail(packed, (binary) => binary);
  }

  /** Decodes a message, and validates and copies out the tensors that it describes. The attachment stays yours. */
  unpack(message: Bytes, attachment?: IOBuf | Bytes, options: UnpackOptions = {}): Payload<Output> {
    checkObject('options', options);
    const into = options.into && tensorMap('into', options.into);
    const reader = this.reader(contentTypeOf(options.contentType), requestIn(options));
    return decodeWith(reader, message, attachment, options, into);
  }

  /** @internal As `pack`, but the message shares a slab and so is not for users. */
  packShared(
    message: unknown,
    { attachment, tensors }: Attachments,
    contentType: number,
    request?: AnsweredRequest,
  ): Packed {
    const layout = this.#layout;
    const named = tensors && tensorMap('tensors', tensors);
    const raw =
      attachment !== undefined &&
      (attachment instanceof IOBuf ? attachment.length : attachment.byteLength) > 0;
    if (named?.size && !layout)
      throw invalid('tensors', tensors, `${this.name} has no layout to describe them`);
    if (named?.size && raw)
      throw invalid('tensors', tensors, 'they would be the attachment, which is given too');
    checkObject('message', message);
    const plan = this.#plan;
    const binary = encodeMessage(plan, layout ? annotated(layout, message as Message, named) : message);
    if (raw || !layout)
      return { message: this.#fromBinary(binary, contentType), attachment: sharedAttachment(attachment) };
    const listed = writeListed(layout, message as Message, named);
    const packed = listed
      ? { message: binary, attachment: listed }
      : // The layout sees the message as the receiver will.
        writeDescribed(
          layout,
          { plan, binary, message: this.#asReceived(binary) },
          named ?? new Map(),
          request,
        );
    return contentType === 0 ? packed : joinTail(packed, (whole) => this.#fromBinary(whole, contentType));
  }

  /** @internal The message alone, for a reader that places the attachment itself. */
  readMessage(bytes: Uint8Array, contentType: number, { meter, limits }: Placer): Paced<Output> {
    return this.#decode(bytes, contentType, meter, limits.maxNesting) as Paced<Output>;
  }

  /** @internal */
  reader(contentType: number, request?: AnsweredRequest): PayloadReader<Payload<Output>> {
    const layout = this.#layout;
    if (!layout) return (bytes, placer) => this.#read(bytes, contentType, placer) as Fills<Payload<Output>>;
    const reader: PayloadReader<Payload<Output>> = (bytes, placer) =>
      this.#readLaidOut(layout, bytes, contentType, request, placer) as Fills<Payload<Output>>;
    return contentType === 0 && layout.fields.tree.size > 0
      ? Object.assign(reader, { takesMessageTail: true })
      : reader;
  }

  *#read(bytes: Uint8Array, contentType: number, placer: Placer): Fills<Payload<Message>> {
    const message = yield* this.#decode(bytes, contentType, placer.meter, placer.limits.maxNesting);
    // A generator less is a tenth of what a small message takes.
    if (placer.remaining === 0) return alone(message, placer);
    placer.expectDestinations(NO_NAMES);
    return yield* readOpaque(message, placer);
  }

  *#readLaidOut(
    layout: BoundLayout,
    bytes: Uint8Array,
    contentType: number,
    request: AnsweredRequest | undefined,
    placer: Placer,
  ): Fills<Payload<Message>> {
    const { meter, limits } = placer;
    const attachmentSize = placer.remaining - placer.messageTail;
    const { tree } = layout.fields;
    let runs = NO_RUNS;
    let message: Message;
    if (tree.size === 0) {
      message = yield* this.#decode(bytes, contentType, meter, limits.maxNesting);
      if (attachmentSize === 0 && layout.list && (message[layout.list.name] as unknown[]).length === 0)
        return alone(message, placer);
    } else {
      const dialect = DIALECTS[checkReadable(contentType)];
      const binary = dialect
        ? yield* this.#inJson(jsonToBinary(this.#plan, orEmptyObject(bytes), meter, dialect))
        : bytes;
      const scanner = new FieldScanner(this.name, binary, placer);
      message = yield* decodeMessage(this.#plan, yield* scanner.scan(tree), meter, limits.maxNesting);
      ({ runs } = scanner);
    }
    const tensors = yield* readDescribed(layout, { message, runs, attachmentSize }, request, placer);
    return { message, attachment: new IOBuf(), tensors };
  }

  #fromBinary(binary: Uint8Array, contentType: number): Uint8Array {
    if (checkReadable(contentType) === 0) return binary;
    return jsonBytes(this.#plan, this.#asReceived(binary), contentType === 1 ? 'json' : 'proto-json');
  }

  #asReceived(binary: Uint8Array): Message {
    return atOnce(decodeMessage(this.#plan, binary, new Meter()));
  }

  #decode(bytes: Uint8Array, contentType: number, meter: Meter, maxNesting?: number): Paced<Message> {
    const dialect = DIALECTS[checkReadable(contentType)];
    if (dialect === undefined) return decodeMessage(this.#plan, bytes, meter, maxNesting);
    return this.#fromJson(orEmptyObject(bytes), dialect, meter, maxNesting);
  }

  *#fromJson(text: Uint8Array, dialect: JsonDialect, meter: Meter, maxNesting?: number): Paced<Message> {
    const binary = yield* this.#inJson(jsonToBinary(this.#plan, text, meter, dialect));
    return yield* this.#inJson(decodeMessage(this.#plan, binary, meter, maxNesting));
  }

  *#inJson<T>(work: Paced<T>): Paced<T> {
    try {
      return yield* work;
    } catch (thrown) {
      throw inContext(`the JSON for ${this.name}`, asError(thrown, 'BAD_MESSAGE'));
    }
  }
}

/** For a message that has come with nothing else. */
function alone(message: Message, placer: Placer): Payload<Message> {
  placer.expectDestinations(NO_NAMES);
  return { message, attachment: new IOBuf(), tensors: new Map() };
}

function requestIn({ request }: Pick<PackOptions, 'request'>): AnsweredRequest | undefined {
  if (request === undefined) return undefined;
  checkObject('request', request);
  checkObject('request.message', request.message);
  return request;
}

/** Copies out a message that is all in its tail, and converts it. */
function joinTail(
  { message, attachment, messageTail }: Packed,
  convert: (binary: Uint8Array) => Uint8Array,
): Packed {
  try {
    return {
      message: convert(messageTail === undefined ? message : attachment.cutBytes(messageTail)),
      attachment,
    };
  } catch (thrown) {
    attachment.dispose();
    throw thrown;
  }
}

function checkReadable(contentType: number): number {
  if (contentType >= 0 && contentType <= 2) return contentType;
  const rule = 'it must be 0 (protobuf), 1 (JSON) or 2 (proto-JSON)';
  throw fieldError('UNSUPPORTED', 'content_type', contentType, rule, 2);
}
