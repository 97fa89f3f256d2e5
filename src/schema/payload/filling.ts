// Describe, place, fill: the one way in which tensors are received, with or without a socket.
import { HiddenBytes, MAX_VIEW_BYTES } from '../../core/buffer/hidden-bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { closePlace } from '../../core/buffer/open-places.js';
import { OpaquePlace } from '../../core/buffer/opaque-place.js';
import type { Place } from '../../core/buffer/place.js';
import { allocate, free, type Contents } from '../../core/buffer/pool.js';
import { checkPlace, type Sink } from '../../core/buffer/sink.js';
import { copyElements, queueUpload } from '../../core/device/copy.js';
import type { Device } from '../../core/device/device.js';
import { DeviceSpan, type Elements } from '../../core/device/span.js';
import { Upload } from '../../core/device/upload.js';
import { fieldError, limitError } from '../../core/errors.js';
import { offsetCount, type Lod } from '../../core/tensor/lod.js';
import { sameShape, typeText } from '../../core/tensor/shape.js';
import { Tensor, type TensorSpec } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import { nextSlice, sliceIsOver } from '../../core/time-slice.js';
import type { MessageLimits } from './limits.js';
import { HEAP_COST, Meter, type Account } from './meter.js';

export type { Account };

/** It yields memory to fill, or nothing where it can pause, as `Paced` work does. */
export type Fills<T> = Generator<Elements | undefined, T, void>;

/**
 * Reads one kind of message. It checks what the message describes, asks `attachment` to place each tensor, and
 * yields the memory to fill, in wire order; it resumes once that is full, and returns the decoded value.
 * `message` is valid only until the first yield, but a reader from `meter.open` outlasts the yields that pause.
 */
export interface PayloadReader<T> {
  (message: Uint8Array, attachment: Placer): Fills<T>;
  /** Whether it can start before the message has come, and read that into place too: see `Placement.messageTail`. */
  readonly takesMessageTail?: boolean;
}

/** What a message has come with, for a body that its headers or its URL describe. */
export interface Envelope {
  readonly userFields?: ReadonlyMap<string, string> | undefined;
  readonly http?: { readonly unresolvedPath: string } | undefined;
}

/** A Set of names, or a Map by name. */
type Names = Pick<ReadonlySet<string>, 'has' | 'keys'>;

export interface Placer {
  /** A reader counts its work here, and what the decoded message holds. The attachment's bytes are charged already. */
  readonly meter: Meter;
  /** The attachment's bytes that no yield has covered yet. */
  readonly remaining: number;
  /** This and the next are as the placement gave them. */
  readonly messageTail: number;
  readonly envelope: Envelope;
  readonly limits: Required<MessageLimits>;
  /** Throws unless `byteLength` more bytes are coming. Call it before allocating anything for them. */
  expect(field: string, byteLength: number): void;
  /** Throws if the caller gave a destination, which this kind of value cannot use. */
  refuseDestination(kind: string): void;
  /** Throws if the caller gave a destination for a tensor that is not among these. */
  expectDestinations(names: Names): void;
  /** Passes over bytes that mean nothing. */
  skip(byteLength: number): Iterable<Uint8Array>;
  /** As `tensor`, for one whose elements are in the message. The reader writes them to `host`. */
  inMessage(spec: TensorSpec, byteLength: number, name: string): { tensor: Tensor; host: Tensor };
  /**
   * As `inMessage`, but the reader does the charging. `filled` is from `undescribed`, and has the elements already. It
   * becomes the memory of `host` unless the caller gave some.
   */
  onHost(
    spec: TensorSpec,
    byteLength: number,
    name: string,
    filled?: Uint8Array,
    device?: Device,
  ): { tensor: Tensor; host: Tensor };
  /** Memory for elements that come before the message has said what they are. */
  undescribed(byteLength: number): Uint8Array;
  /** Frees what `undescribed` gave and no tensor has taken. */
  freeUndescribed(): void;
  /** Has it freed along with the tensors, should the value never be taken. */
  own<T extends { dispose(): void }>(thing: T): T;
  /** Takes back the memory that the reader has yielded. It may be called at any time, by whoever owns that memory. */
  revoke(reason: Error): void;
  /** Memory for bytes that stay bytes. */
  opaque(byteLength: number): OpaquePlace;
  /** Memory for a tensor whose description has been checked. It must be yielded before it is returned. */
  tensor(field: string, spec: TensorSpec, byteLength: number, name?: string, device?: Device): Tensor;
  /** What to yield for the tensor that was placed last, from byte `start` on. Earlier views of it may be detached. */
  fill(tensor: Tensor, start?: number): Iterable<Elements>;
}

/** The caller's own tensor, or tensors by name, in place of new memory. */
export type Destinations = Tensor | ReadonlyMap<string, Tensor>;

export interface Target {
  readonly into?: Destinations | undefined;
  /** Where a tensor with no destination is allocated. It has been checked. */
  readonly device?: Device | undefined;
}

export interface Placement extends Target {
  /** How many bytes of the message are still to come, ahead of the attachment. Only for a reader that `takesMessageTail`. */
  readonly messageTail?: number | undefined;
  readonly envelope?: Envelope;
  readonly limits: Required<MessageLimits>;
  /**
   * The largest tensor that may take idle pool memory. A connection passes what its peer has delivered so far,
   * so that a peer that announces much and sends little pins only the pages it has filled.
   */
  readonly warmBytes: number;
  readonly account?: Account | undefined;
  /** With false, tensors are copied out of a peer's shared memory, and never left in it. */
  readonly shares?: boolean | undefined;
  /**
   * Whether large tensors are kept out of V8's sight until they are full. That is for bytes that come through Node's
   * streams: with 32 MiB of new buffers about, each buffer that Node makes for a read starts a collection.
   */
  readonly hides?: boolean | undefined;
}

const fits = (into: Tensor, { dtype, shape }: TensorSpec): boolean =>
  into.dtype === dtype && sameShape(into.shape, shape);

export function checkFits(field: string, into: Tensor, spec: TensorSpec): void {
  if (fits(into, spec)) return;
  const wanted = typeText(spec.dtype, spec.shape);
  throw fieldError('MISMATCH', field, typeText(into.dtype, into.shape), `the variable is ${wanted}`, wanted);
}

/** The work of placing a tensor, in a meter's steps. */
const TENSOR_STEPS = 32;

/** Written to, and never looked at. */
const discard = new Uint8Array(16 * 1024);

const DONE = Symbol('done');

function* fillUnseen(tensor: Tensor, hidden: HiddenBytes, start: number): Iterable<Uint8Array> {
  tensor.dispose();
  yield* hidden.views(start);
  tensor.replaceMemory(hidden.reveal(), false);
}

/** One run of a reader over one attachment. It owns the tensors that it places until `take`. */
export class Filling<T> implements Sink, Placer {
  remaining: number;
  revoked: Error | undefined;
  readonly meter: Meter;
  readonly #placement: Placement;
  readonly #steps: Fills<T>;
  #placed: { dispose(): void }[] | undefined;
  #lods: [Tensor, Lod][] | undefined;
  #uploads: Upload[] | undefined;
  /** Tensors from inside the message, on their way to a GPU. */
  #staged: { host: Tensor; target: DeviceSpan }[] | undefined;
  #undescribed: Set<Uint8Array> | undefined;
  #stop: AbortController | undefined;
  #newest: Tensor | undefined;
  #current: Uint8Array | undefined;
  #tensorCount = 0;
  #offsetCount = 0;
  #read = false;
  #value: T | undefined;

  constructor(reader: PayloadReader<T>, message: Uint8Array, size: number, placement: Placement) {
    this.remaining = (placement.messageTail ?? 0) + size;
    this.#placement = placement;
    this.meter = new Meter(placement.account);
    this.#steps = reader(message, this);
  }

  get limits(): Required<MessageLimits> {
    return this.#placement.limits;
  }

  get messageTail(): number {
    return this.#placement.messageTail ?? 0;
  }

  get envelope(): Envelope {
    return this.#placement.envelope ?? {};
  }

  expect(field: string, byteLength: number): void {
    if (byteLength <= this.remaining) return;
    throw fieldError(
      'BAD_VARIABLE',
      field,
      byteLength,
      `only ${this.remaining} bytes of the attachment remain`,
      this.remaining,
    );
  }

  refuseDestination(kind: string): void {
    const { into } = this.#placement;
    if (into instanceof Tensor)
      throw fieldError('MISMATCH', 'into', typeText(into.dtype, into.shape), `the variable is ${kind}`, kind);
  }

  expectDestinations(names: Names): void {
    const { into } = this.#placement;
    if (into === undefined || into instanceof Tensor) return;
    for (const name of into.keys()) {
      if (names.has(name)) continue;
      throw fieldError(
        'MISMATCH',
        'into',
        name,
        `the message describes no such tensor, only ${show([...names.keys()])}`,
      );
    }
  }

  tensor(
    field: string,
    spec: TensorSpec,
    byteLength: number,
    name = '',
    device = this.#placement.device,
  ): Tensor {
    this.expect(field, byteLength);
    return this.#place(spec, byteLength, name, device);
  }

  fill(tensor: Tensor, start = 0): Iterable<Elements> {
    const hides = this.#placement.hides && tensor === this.#newest && tensor.device === 'cpu';
    const hidden = hides && tensor.byteLength - start > MAX_VIEW_BYTES && HiddenBytes.sharing(tensor.bytes);
    if (hidden) return fillUnseen(tensor, this.own(hidden), start);
    return [start === 0 ? tensor.elements : tensor.elements.subarray(start)];
  }

  *skip(byteLength: number): Iterable<Uint8Array> {
    for (let left = byteLength; left > 0; left -= discard.length) yield discard.subarray(0, left);
  }

  inMessage(spec: TensorSpec, byteLength: number, name: string): { tensor: Tensor; host: Tensor } {
    this.meter.holdBytes(byteLength);
    return this.onHost(spec, byteLength, name);
  }

  onHost(
    spec: TensorSpec,
    byteLength: number,
    name: string,
    filled?: Uint8Array,
    device = this.#placement.device,
  ): { tensor: Tensor; host: Tensor } {
    const tensor = this.#place(spec, byteLength, name, device, filled);
    const target = tensor.elements;
    if (!(target instanceof DeviceSpan)) return { tensor, host: tensor };
    const host = this.#allocate(spec, byteLength, 'cpu', filled);
    (this.#staged ??= []).push({ host, target });
    return { tensor, host };
  }

  undescribed(byteLength: number): Uint8Array {
    const bytes = allocate(byteLength, this.#contents(byteLength));
    (this.#undescribed ??= new Set()).add(bytes);
    return bytes;
  }

  freeUndescribed(): void {
    if (this.#undescribed) for (const bytes of this.#undescribed) free(bytes);
    this.#undescribed = undefined;
  }

  #contents(byteLength: number): Contents {
    return byteLength <= this.#placement.warmBytes ? 'any' : 'untouched';
  }

  #allocate(spec: TensorSpec, byteLength: number, device: Device = 'cpu', filled?: Uint8Array): Tensor {
    if (filled && device === 'cpu' && this.#undescribed?.delete(filled)) return Tensor.owning(spec, filled);
    return Tensor.allocate(spec, byteLength, this.#contents(byteLength), device);
  }

  #place(
    spec: TensorSpec,
    byteLength: number,
    name: string,
    device: Device | undefined,
    filled?: Uint8Array,
  ): Tensor {
    const { maxRank, maxTensors, maxLodOffsets } = this.limits;
    if (spec.shape.length > maxRank) throw limitError('shape.length', spec.shape.length, maxRank, 'maxRank');
    if (++this.#tensorCount > maxTensors)
      throw limitError('the number of tensors', this.#tensorCount, maxTensors, 'maxTensors');
    if (spec.lod.length > 0 && (this.#offsetCount += offsetCount(spec.lod)) > maxLodOffsets)
      throw limitError('the number of LoD offsets', this.#offsetCount, maxLodOffsets, 'maxLodOffsets');
    this.meter.holdObjects(HEAP_COST.tensor + 16 * spec.shape.length);
    this.meter.work(TENSOR_STEPS);
    const given = this.#placement.into;
    const into = given instanceof Tensor ? given : given?.get(name);
    if (into === undefined)
      return this.own((this.#newest = this.#allocate(spec, byteLength, device, filled)));
    if (!fits(into, spec)) checkFits(into === given ? 'into' : `into[${show(name)}]`, into, spec);
    (this.#lods ??= []).push([into, spec.lod]);
    return into;
  }

  revoke(reason: Error): void {
    this.revoked = reason;
    if (this.#current) closePlace(this.#current);
    for (const upload of this.#uploads ?? []) upload.cancel();
  }

  opaque(byteLength: number): OpaquePlace {
    return this.own(new OpaquePlace(byteLength, this.#placement.warmBytes));
  }

  own<Thing extends { dispose(): void }>(thing: Thing): Thing {
    (this.#placed ??= []).push(thing);
    return thing;
  }

  next(): Place | Promise<void> | undefined {
    if (this.#read) return undefined;
    this.meter.paced = true;
    for (;;) {
      // Many small tensors can come in one read.
      if (this.meter.due(0) && sliceIsOver()) return nextSlice();
      const place = this.#step();
      if (place === DONE) return (this.#uploads ?? this.#staged) ? this.#landed() : undefined;
      if (place === undefined && sliceIsOver()) return nextSlice();
      if (place === undefined || place.length === 0) continue;
      if (place instanceof Uint8Array) return (this.#current = place);
      const upload = new Upload(place);
      (this.#uploads ??= []).push(upload);
      return upload;
    }
  }

  /** Only a tensor's elements are ever left in memory that the peer can still write. */
  adopt(take: () => Uint8Array): boolean {
    const tensor = this.#placement.shares === false ? undefined : this.#newest;
    if (tensor === undefined || tensor.elements !== this.#current) return false;
    tensor.replaceMemory(take(), true);
    return true;
  }

  /** As `next`, for a caller that never pauses and fills device memory itself. */
  nextElements(): Elements | undefined {
    for (;;) {
      const place = this.#step();
      if (place !== undefined) return place === DONE ? undefined : place;
    }
  }

  #step(): Elements | undefined | typeof DONE {
    const step = this.#steps.next();
    if (step.done) {
      this.meter.settle();
      this.#value = step.value;
      this.#read = true;
      return DONE;
    }
    if (step.value === undefined) return undefined;
    this.meter.close();
    this.remaining -= step.value.length;
    return step.value;
  }

  /** The value, once the whole attachment has been filled with no fault. */
  take(): T {
    if (this.#lods) for (const [tensor, lod] of this.#lods) tensor.setLod(lod);
    this.#placed = undefined;
    return this.#value as T;
  }

  /** Frees what was placed and not taken. Half-filled pool memory is thus never seen. */
  abandon(): void {
    if (this.#placed) for (const tensor of this.#placed) tensor.dispose();
    if (this.#uploads) for (const upload of this.#uploads) upload.cancel();
    if (this.#staged) for (const { host } of this.#staged) host.dispose();
    this.freeUndescribed();
    this.#stop?.abort();
    this.#placed = this.#uploads = this.#staged = undefined;
  }

  /** For a caller that cannot wait: gives the GPU what it is still owed. */
  queueStaged(): void {
    for (const { host, target } of this.#staged ?? []) queueUpload(host.bytes, target);
  }

  async #landed(): Promise<void> {
    const { signal } = (this.#stop = new AbortController());
    for (const upload of this.#uploads ?? []) await upload.done();
    for (const { host, target } of this.#staged ?? []) {
      await copyElements(host.bytes, target, signal);
      host.dispose();
    }
  }
}

/**
 * Runs a reader over an attachment that is already in memory, which it copies from and consumes. What is bound
 * for a GPU is copied aside and queued.
 */
export function fillFrom<T>(
  reader: PayloadReader<T>,
  message: Uint8Array,
  attachment: IOBuf,
  placement: Placement,
): T {
  const filling = new Filling(reader, message, attachment.length, placement);
  try {
    for (;;) {
      const place = filling.nextElements();
      checkPlace(place, attachment.length);
      if (place === undefined) break;
      const host = place instanceof DeviceSpan ? allocate(place.length, 'any') : place;
      attachment.cutTo(host);
      if (!(place instanceof DeviceSpan)) continue;
      queueUpload(host, place);
      free(host);
    }
    filling.queueStaged();
    return filling.take();
  } finally {
    filling.abandon();
  }
}
