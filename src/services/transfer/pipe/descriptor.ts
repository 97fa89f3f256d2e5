// `tensorwire.PipeDescriptor` of proto/tensorwire_pipe.proto.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { isDeviceName, type Device } from '../../../core/device/device.js';
import { fieldError, limitError } from '../../../core/errors.js';
import type { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { checkLodSize, offsetCount } from '../../../core/tensor/lod.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import type { CheckedTensor } from '../../../schema/payload/layout.js';
import { MESSAGE_LIMITS } from '../../../schema/payload/limits.js';
import { HEAP_COST, type Meter, type Paced } from '../../../schema/payload/meter.js';
import { nested, readText, skipField } from '../../../schema/payload/paced-fields.js';
import { tensorInfoFrom, writeTensorInfo } from '../../../schema/payload/tensor-info.js';

const MAX_PARTS = MESSAGE_LIMITS.maxTensors;

/** Describes one payload of raw bytes in a pipe's message. */
export interface PayloadDescriptor {
  /** The size of the payload, in bytes. */
  readonly byteLength: number;
  /** The text that the sender attached to the payload. It is empty if there is none. */
  readonly metadata: string;
}

/** Describes one tensor in a pipe's message. */
export interface TensorDescriptor extends Omit<CheckedTensor, 'lengthPrefix'> {
  /** The text that the sender attached to the tensor. It is empty if there is none. */
  readonly metadata: string;
  /** The device that the tensor was sent from, under the sender's name for it. */
  readonly sourceDevice: Device;
  /** The device on which the sender requires the tensor to be placed, if it named one. */
  readonly targetDevice: Device | undefined;
}

/** Describes what a pipe's next message holds, so that the receiver can choose memory for it. */
export interface Descriptor {
  /** The text that the sender attached to the message. It is empty if there is none. */
  readonly metadata: string;
  /** The message's payloads of raw bytes, in order. */
  readonly payloads: readonly PayloadDescriptor[];
  /** The message's tensors, in order. */
  readonly tensors: readonly TensorDescriptor[];
}

export interface WireDescriptor {
  readonly descriptor: Descriptor;
  /** For each tensor, the id of the segment that holds it, or 0. */
  readonly segments: readonly number[];
  /** The bytes of data that came with it. */
  readonly data: Uint8Array;
  /** Those, and the ones that follow. */
  readonly dataLength: number;
}

export interface OutgoingDescriptor {
  readonly metadata: string;
  readonly payloads: readonly PayloadDescriptor[];
  readonly tensors: readonly {
    readonly tensor: Tensor;
    readonly name: string;
    readonly metadata: string;
    readonly targetDevice: Device | undefined;
  }[];
}

const writer = new ProtoWriter();

/** The result shares a slab. */
export function writeDescriptor(
  { metadata, payloads, tensors }: OutgoingDescriptor,
  segments: readonly number[],
  data: Uint8Array,
): Uint8Array {
  writer.begin();
  if (metadata) writer.text(1, metadata);
  for (const payload of payloads) {
    const mark = writer.open(2);
    writer.integer(1, payload.byteLength);
    if (payload.metadata) writer.text(2, payload.metadata);
    writer.close(mark);
  }
  for (const [index, entry] of tensors.entries()) {
    const mark = writer.open(3);
    writer.bytes(1, writeTensorInfo(entry.name, entry.tensor));
    if (entry.metadata) writer.text(2, entry.metadata);
    if (entry.tensor.device !== 'cpu') writer.text(3, entry.tensor.device);
    if (entry.targetDevice) writer.text(4, entry.targetDevice);
    if (segments[index]) writer.integer(5, segments[index]);
    writer.close(mark);
  }
  // Always there, because brpc drops a stream message that is empty.
  return writer.bytes(4, data).finish();
}

function readDevice(reader: ProtoReader, field: string): Device | undefined {
  const name = reader.identifier(field, 16);
  if (name === '') return undefined;
  if (isDeviceName(name)) return name;
  throw fieldError('BAD_MESSAGE', field, name, 'it must be "cpu", or a GPU as in "cuda:0"');
}

function readSize(reader: ProtoReader, field: string): number {
  const size = reader.safeInteger(field);
  if (size >= 0) return size;
  throw fieldError('BAD_MESSAGE', field, size, 'it must be 0 or more', 0);
}

function* readPayload(reader: ProtoReader, meter: Meter): Paced<PayloadDescriptor> {
  meter.holdObjects(HEAP_COST.object + HEAP_COST.item);
  const payload = { byteLength: 0, metadata: '' };
  while (reader.more) {
    const field = reader.field();
    if (field === 1) payload.byteLength = readSize(reader, 'length');
    else if (field === 2) payload.metadata = yield* readText(reader, meter);
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
  return payload;
}

function* readTensor(reader: ProtoReader, meter: Meter, segments: number[]): Paced<TensorDescriptor> {
  let info: CheckedTensor | undefined;
  let [metadata, segment] = ['', 0];
  let [sourceDevice, targetDevice]: (Device | undefined)[] = [];
  while (reader.more) {
    const field = reader.field();
    if (field === 1) info = yield* nested(reader, 'TensorInfo', tensorInfoFrom(reader, meter));
    else if (field === 2) metadata = yield* readText(reader, meter);
    else if (field === 3) sourceDevice = readDevice(reader, 'source_device');
    else if (field === 4) targetDevice = readDevice(reader, 'target_device');
    else if (field === 5) segment = readSize(reader, 'segment');
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
  segments.push(segment);
  const { name, dtype, shape, lod, byteLength } = info ?? (yield* tensorInfoFrom(reader, meter));
  meter.holdObjects(2 * HEAP_COST.collection + 8 * shape.length);
  meter.work(16 + shape.length);
  // It is handed to the user and then trusted.
  return Object.freeze({
    name,
    dtype,
    shape: Object.freeze(shape),
    lod,
    byteLength,
    metadata,
    sourceDevice: sourceDevice ?? 'cpu',
    targetDevice,
  });
}

/** Its `data` is a view of `bytes`, which must last. */
export function* readDescriptor(bytes: Uint8Array, meter: Meter): Paced<WireDescriptor> {
  const reader = meter.open('PipeDescriptor', bytes);
  const [payloads, tensors, segments]: [PayloadDescriptor[], TensorDescriptor[], number[]] = [[], [], []];
  let [metadata, data, offsets] = ['', NO_BYTES, 0];
  while (reader.more) {
    const field = reader.field();
    if (field === 1) metadata = yield* readText(reader, meter);
    else if (field === 2)
      payloads.push(Object.freeze(yield* nested(reader, 'Payload', readPayload(reader, meter))));
    else if (field === 3) tensors.push(yield* nested(reader, 'Tensor', readTensor(reader, meter, segments)));
    else if (field === 4) data = reader.view();
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
    if (field === 3) checkLodSize(0, (offsets += offsetCount(tensors.at(-1)?.lod ?? [])));
    checkPartCount(payloads.length + tensors.length);
  }
  let dataLength = 0;
  for (const { byteLength } of payloads) dataLength += byteLength;
  for (const [index, { byteLength }] of tensors.entries()) dataLength += segments[index] ? 0 : byteLength;
  if (dataLength > Number.MAX_SAFE_INTEGER)
    throw limitError("a message's size", dataLength, Number.MAX_SAFE_INTEGER);
  if (data.length > dataLength)
    throw fieldError(
      'BAD_MESSAGE',
      'the length of data',
      data.length,
      `the message has ${dataLength} bytes`,
      dataLength,
    );
  const descriptor = Object.freeze({
    metadata,
    payloads: Object.freeze(payloads),
    tensors: Object.freeze(tensors),
  });
  return { descriptor, segments, data, dataLength };
}

export function checkPartCount(count: number): void {
  if (count > MAX_PARTS) throw limitError('the number of payloads and tensors', count, MAX_PARTS);
}
