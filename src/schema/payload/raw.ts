// Payloads that no layout describes.
import { asBytes, type Bytes } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { checkDevice } from '../../core/device/device.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import {
  fillFrom,
  type Destinations,
  type Fills,
  type PayloadReader,
  type Placer,
  type Target,
} from './filling.js';
import { checkMessageLimits, type MessageLimits } from './limits.js';
import { copyOf, PIECE, shortCopy } from './paced-fields.js';

/** What a received call or reply carries. The attachment and the tensors are the receiver's to dispose of. */
export interface Payload<M> {
  /** The decoded message, or its bytes in a call with no schema. */
  readonly message: M;
  /** The raw bytes that came with the message. It is empty if a layout has read them into `tensors`. */
  readonly attachment: IOBuf;
  /** The tensors that the message's layout describes, by name. It is empty if there is no layout. */
  readonly tensors: Map<string, Tensor>;
}

export function disposePayload({ attachment, tensors }: Payload<unknown>): void {
  attachment.dispose();
  for (const tensor of tensors.values()) tensor.dispose();
}

/** A message and its attachment, ready to be sent. */
export interface Packed {
  /** The serialized message. */
  readonly message: Uint8Array;
  /** The bytes that follow the message. It refers to the tensors' memory, and is yours to dispose of. */
  readonly attachment: IOBuf;
  /** @internal How many of the IOBuf's first bytes are the end of the message, which is how that refers to tensors. */
  readonly messageTail?: number;
}

/** Runs a reader over bytes in memory. The attachment is left as it is. */
export function decodeWith<T>(
  reader: PayloadReader<T>,
  message: Bytes,
  attachment: IOBuf | Bytes | undefined,
  options: MessageLimits & Pick<Target, 'device'> = {},
  into?: Destinations,
): T {
  const placement = {
    into,
    device: checkDevice(options.device),
    limits: checkMessageLimits(options),
    warmBytes: Infinity,
  };
  const source = sharedAttachment(attachment);
  try {
    return fillFrom(reader, asBytes('message', message), source, placement);
  } finally {
    source.dispose();
  }
}

/** A new IOBuf over the same memory. */
export function sharedAttachment(attachment: IOBuf | Bytes | undefined): IOBuf {
  if (attachment instanceof IOBuf) return attachment.slice();
  return attachment === undefined ? new IOBuf() : new IOBuf().appendRef(asBytes('attachment', attachment));
}

/** Reads the whole attachment into one block. */
export function* readOpaque<M>(message: M, placer: Placer): Generator<Uint8Array, Payload<M>, void> {
  if (placer.remaining === 0) return { message, attachment: new IOBuf(), tensors: new Map() };
  const attachment = placer.opaque(placer.remaining);
  yield attachment.place;
  return { message, attachment: placer.own(attachment.seal()), tensors: new Map() };
}

function* readLongRaw(message: Uint8Array, placer: Placer): Fills<Payload<Uint8Array>> {
  return yield* readOpaque(yield* copyOf(message, placer.meter), placer);
}

export const rawReader: PayloadReader<Payload<Uint8Array>> = (message, placer) =>
  message.length > PIECE
    ? readLongRaw(message, placer)
    : readOpaque(shortCopy(message, placer.meter), placer);

/** The request that a reply answers, which may say what the reply holds. */
export interface AnsweredRequest {
  readonly message: unknown;
  readonly tensors?: unknown;
}

/** Chooses a reader by the content type and, for a reply, by its request. */
export type ReaderFor<T> = (contentType: number, request?: AnsweredRequest) => PayloadReader<T>;
