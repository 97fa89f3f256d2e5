// A message whose descriptor has come: where its parts go, and the memory that they are read into.
import { asBytes, NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import { free, plainBytes } from '../../../core/buffer/pool.js';
import { checkObject } from '../../../core/checks.js';
import { copyElements } from '../../../core/device/copy.js';
import { checkDevice, type Device } from '../../../core/device/device.js';
import { fieldError, limitError } from '../../../core/errors.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import type { Connection } from '../../../protocol/baidu-std/connection.js';
import { checkFits, Filling, type Fills, type Placer } from '../../../schema/payload/filling.js';
import { type Descriptor, type TensorDescriptor, type WireDescriptor } from './descriptor.js';
import { listOf } from './outgoing.js';

/** The memory that `Pipe.read` fills. Whatever it leaves out is newly allocated. */
export interface Allocation {
  /** For each payload in order, a buffer of exactly its size, or `undefined` for new memory. */
  readonly payloads?: readonly (Bytes | undefined)[];
  /** For each tensor in order, one with the same dtype and shape, or `undefined` for new memory. */
  readonly tensors?: readonly (TensorLike | undefined)[];
  /** Where new tensors are allocated if the sender named no `targetDevice`. The default is `cpu`. */
  readonly device?: Device;
}

/** A message that was read from a pipe. */
export interface Message {
  /** The text that the sender attached to the message. It is empty if there is none. */
  readonly metadata: string;
  /** The message's payloads of raw bytes, in order. */
  readonly payloads: Uint8Array[];
  /** The message's tensors, in order. They are yours to dispose of. */
  readonly tensors: Tensor[];
  /** The message's descriptor, which has the names and the metadata of its parts. */
  readonly descriptor: Descriptor;
}

/** A tensor to fill, or the device of a new one. */
type Destination = Tensor | Device;

function listFor<T>(field: string, given: readonly T[] | undefined, count: number): readonly T[] {
  if (given === undefined) return [];
  if (listOf(field, given).length === count) return given;
  throw fieldError('MISMATCH', `${field}.length`, given.length, `the message has ${count}`, count);
}

function destinationOf(
  field: string,
  wanted: TensorDescriptor,
  given: TensorLike | undefined,
  device: Device,
): Destination {
  const { targetDevice } = wanted;
  if (given === undefined) return targetDevice ? checkDevice(targetDevice, 'targetDevice') : device;
  const tensor = Tensor.from(given);
  checkFits(field, tensor, wanted);
  if (targetDevice === undefined || tensor.device === targetDevice) return tensor;
  throw fieldError(
    'MISMATCH',
    `${field}.device`,
    tensor.device,
    `the sender asks for ${targetDevice}`,
    targetDevice,
  );
}

export class Incoming {
  readonly wire: WireDescriptor;
  /** By tensor, the memory that was handed over. */
  readonly #segments: (Uint8Array | undefined)[] = [];
  /** New tensors outside the filling, and with a source if they are still to be copied. */
  readonly #made: Tensor[] = [];
  readonly #copies: [Uint8Array, Tensor, TensorDescriptor][] = [];

  /** Takes its segments from the front of `arrived`. Throws if the descriptor names a segment that has not come. */
  constructor(wire: WireDescriptor, arrived: Uint8Array[]) {
    this.wire = wire;
    for (const [index, id] of this.wire.segments.entries()) {
      const size = this.wire.descriptor.tensors[index]?.byteLength ?? 0;
      if (id === 0 || (this.#segments[index] = arrived.shift())?.length === size) continue;
      this.dispose();
      throw fieldError('BAD_MESSAGE', 'segment', id, `no segment of ${size} bytes has come under that id`);
    }
  }

  /** Throws, having changed nothing, unless the allocation fits. */
  filling(allocation: Allocation, maxMessageSize: number, connection: Connection): Filling<Message> {
    checkObject('allocation', allocation);
    const { descriptor } = this.wire;
    const device = checkDevice(allocation.device);
    const buffers = listFor('payloads', allocation.payloads, descriptor.payloads.length);
    const given = listFor('tensors', allocation.tensors, descriptor.tensors.length);
    let fresh = 0;
    const payloads = descriptor.payloads.map(({ byteLength }, index) => {
      const bytes = buffers[index] === undefined ? undefined : asBytes(`payloads[${index}]`, buffers[index]);
      if (bytes === undefined) fresh += byteLength;
      else if (bytes.length !== byteLength)
        throw fieldError(
          'MISMATCH',
          `payloads[${index}].byteLength`,
          bytes.length,
          `the payload has ${byteLength} bytes`,
          byteLength,
        );
      return bytes;
    });
    const into = new Map<string, Tensor>();
    const tensors = descriptor.tensors.map((wanted, index) => {
      const target = destinationOf(`tensors[${index}]`, wanted, given[index], device);
      if (typeof target !== 'string') into.set(String(index), target);
      else if (!(target === 'cpu' && this.#segments[index])) fresh += wanted.byteLength;
      return target;
    });
    if (fresh > maxMessageSize)
      throw limitError("a message's new memory", fresh, maxMessageSize, 'maxMessageSize');
    const options = { into, limits: connection.settings, warmBytes: connection.warmBytes };
    return new Filling(
      (_, placer) => this.#read(payloads, tensors, placer),
      NO_BYTES,
      this.wire.dataLength,
      options,
    );
  }

  /** Once the data is in: copies what was handed over to wherever else it was wanted. */
  async finish(signal: AbortSignal): Promise<void> {
    for (const [segment, tensor, { lod }] of this.#copies) {
      await copyElements(segment, tensor.elements, signal);
      tensor.setLod(lod);
    }
  }

  get needsCopies(): boolean {
    return this.#copies.length > 0;
  }

  /** Frees all that has not been `delivered`. */
  dispose(delivered = false): void {
    for (const segment of this.#segments.splice(0)) if (segment) free(segment, true);
    for (const tensor of this.#made.splice(0)) if (!delivered) tensor.dispose();
  }

  *#read(
    payloads: readonly (Uint8Array | undefined)[],
    tensors: readonly Destination[],
    placer: Placer,
  ): Fills<Message> {
    const { descriptor } = this.wire;
    const message: Message = { metadata: descriptor.metadata, payloads: [], tensors: [], descriptor };
    for (const [index, { byteLength }] of descriptor.payloads.entries()) {
      const bytes = payloads[index] ?? plainBytes(byteLength);
      message.payloads.push(bytes);
      yield bytes;
    }
    for (const [index, wanted] of descriptor.tensors.entries()) {
      const [target = 'cpu', segment] = [tensors[index], this.#segments[index]];
      const device = target instanceof Tensor ? undefined : target;
      const tensor = segment
        ? this.#fromSegment(index, segment, wanted, target)
        : placer.tensor('a tensor', wanted, wanted.byteLength, String(index), device);
      message.tensors.push(tensor);
      if (!segment) yield tensor.elements;
    }
    return message;
  }

  #fromSegment(index: number, segment: Uint8Array, wanted: TensorDescriptor, target: Destination): Tensor {
    const tensor =
      target === 'cpu'
        ? Tensor.adopt(wanted, segment)
        : target instanceof Tensor
          ? target
          : Tensor.allocate(wanted, wanted.byteLength, 'any', target);
    if (tensor !== target) this.#made.push(tensor);
    if (target === 'cpu') this.#segments[index] = undefined;
    else this.#copies.push([segment, tensor, wanted]);
    return tensor;
  }
}
