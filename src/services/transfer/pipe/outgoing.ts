// A message on its way into a pipe.
import { asBytes, detachedError, NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { checkObject, checkText, invalid, isList } from '../../../core/checks.js';
import { checkDeviceName, type Device } from '../../../core/device/device.js';
import { appendElements } from '../../../core/device/span.js';
import { limitError } from '../../../core/errors.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import type { StreamEnd } from '../../../protocol/baidu-std/stream/stream-end.js';
import { checkName } from '../../../schema/payload/paced-fields.js';
import { checkPartCount, writeDescriptor, type OutgoingDescriptor } from './descriptor.js';

/** Raw bytes to write to a pipe, with their own metadata. */
export interface OutgoingPayload {
  /** The bytes, which are sent by reference. */
  readonly data: Bytes;
  /** A text that the receiver finds in the payload's descriptor. */
  readonly metadata?: string;
}

/** A tensor to write to a pipe, with its own name, metadata or target device. */
export interface OutgoingTensor {
  /** The tensor, which is sent by reference. */
  readonly tensor: TensorLike;
  /** A name that the receiver finds in the tensor's descriptor. */
  readonly name?: string;
  /** A text that the receiver finds in the tensor's descriptor. */
  readonly metadata?: string;
  /** The device on which the receiver must place the tensor, under the receiver's name for it. */
  readonly targetDevice?: Device;
}

/** A message to write to a pipe. Every part is optional. */
export interface OutgoingMessage {
  /** A text that the receiver sees before it reads the payloads and tensors. */
  readonly metadata?: string;
  /** Raw bytes to send by reference, in order. */
  readonly payloads?: readonly (Bytes | OutgoingPayload)[];
  /** Tensors to send by reference, in order. */
  readonly tensors?: readonly (TensorLike | OutgoingTensor)[];
}

/** Data this small is copied into its descriptor, which spares a frame. */
const INLINE_BYTES = 4096;

export function listOf<T>(field: string, list: readonly T[] = []): readonly T[] {
  if (isList(list)) return list;
  throw invalid(field, list, 'it must be an array');
}

const has = <Key extends string>(value: unknown, key: Key): value is Record<Key, unknown> =>
  typeof value === 'object' && value !== null && key in value;

/** Checked, and with a hold on its memory, from the call until it is sent or dropped. */
export class Outgoing {
  readonly #descriptor: OutgoingDescriptor;
  /** The payloads, and then the tensors. */
  readonly #parts: readonly IOBuf[];

  constructor(message: OutgoingMessage, maxDescriptorSize: number) {
    checkObject('message', message);
    const payloads = listOf('payloads', message.payloads).map((given, index) => {
      const { data, metadata = '' } = has(given, 'data') ? given : { data: given };
      const bytes = asBytes(`payloads[${index}]`, data);
      return { bytes, byteLength: bytes.length, metadata: checkText('metadata', metadata) };
    });
    const tensors = listOf('tensors', message.tensors).map((given) => {
      const entry = has(given, 'tensor') ? given : { tensor: given };
      const { tensor, name = '', metadata = '', targetDevice } = entry;
      return {
        tensor: Tensor.from(tensor),
        name: checkName('name', name),
        metadata: checkText('metadata', metadata),
        targetDevice: targetDevice === undefined ? undefined : checkDeviceName(targetDevice, 'targetDevice'),
      };
    });
    checkPartCount(payloads.length + tensors.length);
    this.#descriptor = { metadata: checkText('metadata', message.metadata ?? ''), payloads, tensors };
    // The peer's only answer to one that is too large is to end the pipe.
    const size = writeDescriptor(this.#descriptor, [], NO_BYTES).length + INLINE_BYTES + 16 * tensors.length;
    if (size > maxDescriptorSize)
      throw limitError("a descriptor's size", size, maxDescriptorSize, 'maxDescriptorSize');
    const parts = [...payloads.map(({ bytes }) => bytes), ...tensors.map(({ tensor }) => tensor.elements)];
    this.#parts = parts.map((part) => appendElements(new IOBuf(), part));
  }

  /** Throws if its memory has been taken away, which nothing has been sent of yet. */
  check(): void {
    if (!this.#parts.every((part) => part.intact)) throw detachedError('the message');
  }

  /** Queues all of it on the stream, and adds to `writes` a promise for each stream message. Returns the bytes queued. */
  send(end: StreamEnd, shares: boolean, writes: Promise<void>[]): number {
    const data = new IOBuf();
    try {
      const first = this.#descriptor.payloads.length;
      let shared = 0;
      const segments = this.#descriptor.tensors.map(({ tensor }, index) => {
        const part = this.#parts[first + index];
        return shares && part && tensor.shared && end.share(part) ? ++shared : 0;
      });
      for (const part of this.#parts) data.appendMove(part);
      const inline =
        data.length > 0 && data.length <= INLINE_BYTES && !data.onDevice
          ? data.cutBytes(INLINE_BYTES)
          : NO_BYTES;
      const descriptor = writeDescriptor(this.#descriptor, segments, inline);
      const size = descriptor.length + data.length;
      writes.push(end.write(new IOBuf().appendCopy(descriptor)));
      while (data.length > 0) writes.push(end.write(data.cut(end.chunkSize)));
      return size;
    } finally {
      data.dispose();
    }
  }

  dispose(): void {
    for (const part of this.#parts) part.dispose();
  }
}
