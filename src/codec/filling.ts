// Describe, place, fill: the one way in which tensors are received, with or without a socket.
import { fieldError } from '../base/errors.js';
import { show } from '../base/text.js';
import type { IOBuf } from '../buffer/iobuf.js';
import { OpaquePlace } from '../buffer/opaque-place.js';
import type { Lod } from '../tensor/lod.js';
import { sameShape, typeText } from '../tensor/shape.js';
import { Tensor, type TensorSpec } from '../tensor/tensor.js';
import { checkPlace, type Sink } from '../wire/attachment.js';

/**
 * Reads one kind of message. It checks what the message describes, asks `attachment` to place each tensor, and
 * yields the memory to fill, in wire order; it resumes once that is full, and returns the decoded value.
 * `message` is valid only until the first yield.
 */
export type PayloadReader<T> = (message: Uint8Array, attachment: Placer) => Generator<Uint8Array, T, void>;

export interface Placer {
  /** The attachment's bytes that no yield has covered yet. */
  readonly remaining: number;
  /** Throws unless `byteLength` more bytes are coming. Call it before allocating anything for them. */
  expect(field: string, byteLength: number): void;
  /** Throws if the caller gave a destination, which this kind of value cannot use. */
  refuseDestination(kind: string): void;
  /** Throws if the caller gave a destination for a tensor that is not among these. */
  expectDestinations(names: readonly string[]): void;
  /** Passes over bytes that mean nothing. */
  skip(byteLength: number): Iterable<Uint8Array>;
  /** As `tensor`, for one whose elements are in the message. The reader fills it itself. */
  inMessage(spec: TensorSpec, byteLength: number, name: string): Tensor;
  /** Memory for bytes that stay bytes. */
  opaque(byteLength: number): OpaquePlace;
  /** Memory for a tensor whose description has been checked. It must be yielded before it is returned. */
  tensor(field: string, spec: TensorSpec, byteLength: number, name?: string): Tensor;
}

/** The caller's own tensor, or tensors by name, in place of new memory. */
export type Destinations = Tensor | ReadonlyMap<string, Tensor>;

export interface Placement {
  readonly into?: Destinations | undefined;
  /**
   * The largest tensor that may take idle pool memory. A connection passes what its peer has delivered so far,
   * so that a peer that announces much and sends little pins only the pages it has filled.
   */
  readonly warmBytes: number;
}

/** Written to, and never looked at. */
const discard = new Uint8Array(16 * 1024);

/** One run of a reader over one attachment. It owns the tensors that it places until `take`. */
export class Filling<T> implements Sink, Placer {
  remaining: number;
  readonly #placement: Placement;
  readonly #steps: Generator<Uint8Array, T, void>;
  #placed: { dispose(): void }[] | undefined;
  #lods: [Tensor, Lod][] | undefined;
  #value: T | undefined;

  constructor(reader: PayloadReader<T>, message: Uint8Array, size: number, placement: Placement) {
    this.remaining = size;
    this.#placement = placement;
    this.#steps = reader(message, this);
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

  expectDestinations(names: readonly string[]): void {
    const { into } = this.#placement;
    if (into === undefined || into instanceof Tensor) return;
    const unused = [...into.keys()].find((name) => !names.includes(name));
    if (unused !== undefined)
      throw fieldError(
        'MISMATCH',
        'into',
        unused,
        `the message describes no such tensor, only ${show(names)}`,
      );
  }

  tensor(field: string, spec: TensorSpec, byteLength: number, name = ''): Tensor {
    this.expect(field, byteLength);
    return this.inMessage(spec, byteLength, name);
  }

  *skip(byteLength: number): Iterable<Uint8Array> {
    for (let left = byteLength; left > 0; left -= discard.length) yield discard.subarray(0, left);
  }

  inMessage(spec: TensorSpec, byteLength: number, name: string): Tensor {
    const given = this.#placement.into;
    const into = given instanceof Tensor ? given : given?.get(name);
    if (into === undefined) {
      const tensor = Tensor.allocate(
        spec,
        byteLength,
        byteLength <= this.#placement.warmBytes ? 'any' : 'untouched',
      );
      (this.#placed ??= []).push(tensor);
      return tensor;
    }
    if (into.dtype !== spec.dtype || !sameShape(into.shape, spec.shape)) {
      const wanted = typeText(spec.dtype, spec.shape);
      const argument = into === given ? 'into' : `into[${show(name)}]`;
      throw fieldError(
        'MISMATCH',
        argument,
        typeText(into.dtype, into.shape),
        `the variable is ${wanted}`,
        wanted,
      );
    }
    (this.#lods ??= []).push([into, spec.lod]);
    return into;
  }

  opaque(byteLength: number): OpaquePlace {
    const place = new OpaquePlace(byteLength, this.#placement.warmBytes);
    (this.#placed ??= []).push(place);
    return place;
  }

  next(): Uint8Array | undefined {
    const step = this.#steps.next();
    if (step.done) {
      this.#value = step.value;
      return undefined;
    }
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
    for (const tensor of this.#placed ?? []) tensor.dispose();
    this.#placed = undefined;
  }
}

/** Runs a reader over an attachment that is already in memory, which it copies from and leaves as it is. */
export function fillFrom<T>(
  reader: PayloadReader<T>,
  message: Uint8Array,
  attachment: IOBuf,
  into?: Destinations,
): T {
  const filling = new Filling(reader, message, attachment.length, { into, warmBytes: Infinity });
  try {
    for (let position = 0; ;) {
      const place = filling.next();
      checkPlace(place, attachment.length - position);
      if (place === undefined) return filling.take();
      position += attachment.copyTo(place, position);
    }
  } finally {
    filling.abandon();
  }
}
