import { isUtf8 } from 'node:buffer';
import type protobuf from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import { checkObject, checkText, invalid } from '../base/checks.js';
import { asError, fieldError, inContext } from '../base/errors.js';
import { asBuffer, asBytes, type Bytes } from '../buffer/bytes.js';
import { IOBuf } from '../buffer/iobuf.js';
import type { Fills, PayloadReader, Placer } from '../codec/filling.js';
import { readDescribed, tensorMap, writeDescribed, type Layout, type Tensors } from '../codec/layout.js';
import type { MessageLimits } from '../codec/limits.js';
import { decodeWith, readOpaque, sharedAttachment, type Packed, type Payload } from '../codec/raw.js';
import type { Device } from '../device/device.js';
import { contentTypeOf, type ContentType } from '../wire/content-type.js';
import { fromBrpcJson, toBrpcJson } from './brpc-json.js';
import { decodeMessage } from './decode.js';
import { encodeMessage } from './encode.js';
import { parseJson } from './json-text.js';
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

/** One message type of a schema. It works with no socket. */
export class MessageType<Output = Message, Input = Message> {
  readonly #type: protobuf.Type;
  readonly #plan: Plan;
  readonly #layout: Layout<Message> | undefined;

  /** @internal */
  constructor(type: protobuf.Type, layout: Layout<Message> | undefined) {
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
    return this.#decode(asBytes('bytes', bytes), contentTypeOf(contentType)) as Output;
  }

  /** Reads protobuf's standard JSON. Unlike `decode`, it refuses unknown fields, as text that a person wrote calls for. */
  parse(json: string): Output {
    return this.#fromJson(() => this.#fromProtoJson(checkText('json', json), false)) as Output;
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
    return decodeWith(this.reader(contentTypeOf(options.contentType)), message, attachment, options, into);
  }

  /** @internal As `pack`, but the message shares a slab and so is not for users. */
  packShared(message: unknown, { attachment, tensors }: Attachments, contentType: number): Packed {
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
        ? { ...(message as Message), ...layout.annotate(named) }
        : message;
    const binary = encodeMessage(this.#plan, annotated);
    const bytes = this.#fromBinary(binary, contentType);
    if (raw || !layout) return { message: bytes, attachment: sharedAttachment(attachment) };
    // The layout sees the message as the receiver will.
    return {
      message: bytes,
      attachment: writeDescribed(layout, decodeMessage(this.#plan, binary), named ?? new Map()),
    };
  }

  /** @internal */
  readonly reader =
    (contentType: number): PayloadReader<Payload<Output>> =>
    (bytes, placer) =>
      this.#read(this.#decode(bytes, contentType, placer.limits.maxNesting), placer) as Fills<
        Payload<Output>
      >;

  *#read(message: Message, placer: Placer): Fills<Payload<Message>> {
    if (this.#layout)
      return {
        message,
        attachment: new IOBuf(),
        tensors: yield* readDescribed(this.#layout, message, placer),
      };
    placer.expectDestinations([]);
    return yield* readOpaque(message, placer);
  }

  #fromBinary(binary: Uint8Array, contentType: number): Uint8Array {
    if (checkReadable(contentType) === 0) return binary;
    if (contentType === 1) return Buffer.from(toBrpcJson(this.#plan, decodeMessage(this.#plan, binary)));
    return Buffer.from(JSON.stringify(this.#toProtoJson(binary)));
  }

  #toProtoJson(binary: Uint8Array): unknown {
    try {
      return protojson.toJson(this.#type, this.#type.decode(binary));
    } catch (thrown) {
      throw inContext(this.name, asError(thrown, 'INVALID_ARGUMENT'));
    }
  }

  #decode(bytes: Uint8Array, contentType: number, maxNesting?: number): Message {
    if (checkReadable(contentType) === 0) return decodeMessage(this.#plan, bytes, maxNesting);
    return this.#fromJson(() => {
      if (!isUtf8(bytes)) throw new Error('it is not UTF-8');
      const text = bytes.length === 0 ? '{}' : asBuffer(bytes).toString();
      return contentType === 1
        ? encodeMessage(this.#plan, fromBrpcJson(this.#plan, parseJson(text)))
        : this.#fromProtoJson(text, true);
    }, maxNesting);
  }

  #fromProtoJson(text: string, ignoreUnknownFields: boolean): Uint8Array {
    return this.#type
      .encode(protojson.fromJson(this.#type, parseJson(text), { ignoreUnknownFields }))
      .finish();
  }

  /** JSON goes by way of binary, so that every content type gives the same values and meets the same checks. */
  #fromJson(toBinary: () => Uint8Array, maxNesting?: number): Message {
    try {
      return decodeMessage(this.#plan, toBinary(), maxNesting);
    } catch (thrown) {
      const error = asError(thrown);
      throw inContext(`the JSON for ${this.name}`, error, {
        code: error.code === 'LIMIT_EXCEEDED' ? error.code : 'BAD_MESSAGE',
      });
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
