import type protobuf from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import { asBytes, type Bytes } from '../core/buffer/bytes.js';
import { IOBuf } from '../core/buffer/iobuf.js';
import { checkObject, checkText, invalid } from '../core/checks.js';
import type { Device } from '../core/device/device.js';
import { asError, fieldError, inContext, type TensorwireError } from '../core/errors.js';
import { presentFields } from './absent-default.js';
import { toBrpcJson } from './brpc-json.js';
import { contentTypeOf, type ContentType } from './content-type.js';
import { decodeMessage } from './decode.js';
import { encodeMessage } from './encode.js';
import { jsonToBinary, type JsonDialect } from './json-to-binary.js';
import type { Fills, PayloadReader, Placer } from './payload/filling.js';
import {
  annotationOf,
  readDescribed,
  tensorMap,
  writeDescribed,
  type Layout,
  type Tensors,
} from './payload/layout.js';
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

/** What goes with a message: raw bytes, or the tensors that its layout describes. Neither is copied or taken. */
export interface Attachments {
  readonly attachment?: IOBuf | Bytes | undefined;
  readonly tensors?: Tensors | undefined;
}

export interface UnpackOptions extends MessageLimits {
  readonly contentType?: ContentType;
  /** By name, tensors to fill in place of pooled memory. Each must be in the message, with its dtype and shape. */
  readonly into?: Tensors;
  /** Where new memory is allocated. */
  readonly device?: Device;
}

/** By content type. */
const DIALECTS: readonly (JsonDialect | undefined)[] = [
  undefined,
  { mapping: 'json', ignoreUnknown: true },
  { mapping: 'proto-json', ignoreUnknown: true },
];
const STRICT: JsonDialect = { mapping: 'proto-json', ignoreUnknown: false };
const EMPTY_OBJECT = Buffer.from('{}');

/** One message type of a schema. It works with no socket. */
export class MessageType<Output = Message, Input = Message> {
  readonly #type: protobuf.Type;
  readonly #plan: Plan;
  readonly #layout: Layout<Message> | undefined;
  readonly #refusal: (() => TensorwireError) | undefined;

  /** @internal With `refusal`, it is the request or the reply of a method that cannot be called. */
  constructor(type: protobuf.Type, layout: Layout<Message> | undefined, refusal?: () => TensorwireError) {
    this.#refusal = refusal;
    this.#type = type;
    this.#plan = planOf(type);
    this.#layout = layout;
  }

  /** With its package. */
  get name(): string {
    return this.#plan.name;
  }

  encode(message: Input, contentType?: ContentType): Uint8Array {
    return new Uint8Array(this.#fromBinary(encodeMessage(this.#plan, message), contentTypeOf(contentType)));
  }

  decode(bytes: Bytes, contentType?: ContentType): Output {
    return atOnce(this.#decode(asBytes('bytes', bytes), contentTypeOf(contentType), new Meter())) as Output;
  }

  /** Reads protobuf's standard JSON. Unlike `decode`, it refuses unknown fields, as text that a person wrote calls for. */
  parse(json: string): Output {
    return atOnce(this.#fromJson(Buffer.from(checkText('json', json)), STRICT, new Meter())) as Output;
  }

  /** The message in protobuf's standard JSON, as a value for `JSON.stringify`. */
  toJson(message: Input): unknown {
    return this.#toProtoJson(encodeMessage(this.#plan, message));
  }

  /** A message and its attachment, which refers to the tensors' memory. Dispose of it when done. */
  pack(message: Input, options: Attachments & { readonly contentType?: ContentType } = {}): Packed {
    checkObject('options', options);
    const packed = this.packShared(message, options, contentTypeOf(options.contentType));
    return { ...packed, message: new Uint8Array(packed.message) };
  }

  /** Decodes a message, and validates and copies out the tensors that it describes. The attachment stays the caller's. */
  unpack(message: Bytes, attachment?: IOBuf | Bytes, options: UnpackOptions = {}): Payload<Output> {
    checkObject('options', options);
    const into = options.into && tensorMap('into', options.into);
    return decodeWith(
      this.#readerFor(contentTypeOf(options.contentType)),
      message,
      attachment,
      options,
      into,
    );
  }

  /** @internal As `pack`, but the message shares a slab and so is not for users. */
  packShared(
    message: unknown,
    { attachment, tensors }: Attachments,
    contentType: number,
    _request?: AnsweredRequest,
  ): Packed {
    if (this.#refusal) throw this.#refusal();
    const layout = this.#layout;
    const named = tensors && tensorMap('tensors', tensors);
    const raw =
      attachment !== undefined &&
      (attachment instanceof IOBuf ? attachment.length : attachment.byteLength) > 0;
    if (named?.size && (raw || !layout)) {
      throw invalid(
        'tensors',
        tensors,
        layout
          ? 'they would be the attachment, which is given too'
          : `${this.name} has no layout to describe them`,
      );
    }
    checkObject('message', message);
    const annotated =
      named?.size && typeof layout === 'object'
        ? { ...presentFields(message as Message), ...annotationOf(layout, named) }
        : message;
    const binary = encodeMessage(this.#plan, annotated);
    const bytes = this.#fromBinary(binary, contentType);
    if (raw || !layout) return { message: bytes, attachment: sharedAttachment(attachment) };
    // The layout sees the message as the receiver will.
    return {
      message: bytes,
      attachment: writeDescribed(layout, this.#asReceived(binary), named ?? new Map()),
    };
  }

  /** @internal */
  readonly reader = (contentType: number): PayloadReader<Payload<Output>> => {
    if (this.#refusal) throw this.#refusal();
    return this.#readerFor(contentType);
  };

  #readerFor(contentType: number): PayloadReader<Payload<Output>> {
    return (bytes, placer) => this.#read(bytes, contentType, placer) as Fills<Payload<Output>>;
  }

  *#read(bytes: Uint8Array, contentType: number, placer: Placer): Fills<Payload<Message>> {
    const message = yield* this.#decode(bytes, contentType, placer.meter, placer.limits.maxNesting);
    if (this.#layout)
      return {
        message,
        attachment: new IOBuf(),
        tensors: yield* readDescribed(this.#layout, message, placer),
      };
    placer.expectDestinations([]);
    // A generator less is a tenth of what a small message takes.
    if (placer.remaining === 0) return { message, attachment: new IOBuf(), tensors: new Map() };
    return yield* readOpaque(message, placer);
  }

  #fromBinary(binary: Uint8Array, contentType: number): Uint8Array {
    if (checkReadable(contentType) === 0) return binary;
    if (contentType === 1) return Buffer.from(toBrpcJson(this.#plan, this.#asReceived(binary)));
    return Buffer.from(JSON.stringify(this.#toProtoJson(binary)));
  }

  #toProtoJson(binary: Uint8Array): unknown {
    try {
      return protojson.toJson(this.#type, this.#type.decode(binary));
    } catch (thrown) {
      throw inContext(this.name, asError(thrown, 'INVALID_ARGUMENT'));
    }
  }

  #asReceived(binary: Uint8Array): Message {
    return atOnce(decodeMessage(this.#plan, binary, new Meter()));
  }

  #decode(bytes: Uint8Array, contentType: number, meter: Meter, maxNesting?: number): Paced<Message> {
    const dialect = DIALECTS[checkReadable(contentType)];
    if (dialect === undefined) return decodeMessage(this.#plan, bytes, meter, maxNesting);
    return this.#fromJson(bytes.length === 0 ? EMPTY_OBJECT : bytes, dialect, meter, maxNesting);
  }

  *#fromJson(text: Uint8Array, dialect: JsonDialect, meter: Meter, maxNesting?: number): Paced<Message> {
    try {
      const binary = yield* jsonToBinary(this.#plan, text, meter, dialect);
      return yield* decodeMessage(this.#plan, binary, meter, maxNesting);
    } catch (thrown) {
      throw inContext(`the JSON for ${this.name}`, asError(thrown, 'BAD_MESSAGE'));
    }
  }
}

function checkReadable(contentType: number): number {
  if (contentType >= 0 && contentType <= 2) return contentType;
  throw fieldError(
    'UNSUPPORTED',
    'content_type',
    contentType,
    'it must be 0 (protobuf), 1 (JSON) or 2 (proto-JSON)',
    2,
  );
}
