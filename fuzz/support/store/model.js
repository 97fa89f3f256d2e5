// What a store must do, as proto/tensorwire_store.proto says it, with no thought for memory or speed.
//
// A tensor is { name, dtype, shape, size, bytes }, and `bytes` is what has been written of it. Each `plan` method returns
// undefined for a call that must be refused, or else a function that gives the call its effect.
import { crc32c } from '@node-rs/crc32';

const NO_EFFECT = () => {};
const sizeOf = (tensors) => tensors.reduce((sum, { size }) => sum + size, 0);

function inside(tensors, { tensor, offset, length }) {
  return offset >= 0 && length > 0 && offset + length <= tensors[tensor]?.size;
}

export class Push {
  tensors = [];
  /** Once it has been committed, `{ version }`, with no version if that failed. */
  outcome;

  constructor(request) {
    this.request = request;
  }

  get whole() {
    const { tensorCount, byteLength } = this.request;
    const written = this.tensors.every(({ size, bytes }) => bytes.length === size);
    return written && this.tensors.length === tensorCount && sizeOf(this.tensors) === byteLength;
  }

  get intact() {
    return this.tensors.every(({ bytes, crc }) => crc === undefined || crc === crc32c(bytes));
  }

  /** A tensor that no store may take has a `size` of NaN. */
  planDeclare(first, page) {
    if (this.outcome || first < 0 || Number.isNaN(sizeOf(page))) return undefined;
    const isRepeat = ({ name, size }, at) =>
      this.tensors[first + at]?.name === name && this.tensors[first + at].size === size;
    if (page.every(isRepeat)) return NO_EFFECT;
    const all = [...this.tensors, ...page];
    const fits = all.length <= this.request.tensorCount && sizeOf(all) <= this.request.byteLength;
    const distinct = new Set(all.map(({ name }) => name)).size === all.length;
    return first === this.tensors.length && fits && distinct ? () => (this.tensors = all) : undefined;
  }

  planWrite(ranges, data) {
    if (this.outcome || !ranges.every((range) => inside(this.tensors, range))) return undefined;
    const changes = new Map();
    let at = 0;
    for (const { tensor: index, offset, length, crc32c: crc } of ranges) {
      const tensor = this.tensors[index];
      const part = data.subarray(at, (at += length));
      if (offset === tensor.lastStart && offset + length === tensor.bytes.length) continue;
      if (offset !== tensor.bytes.length || changes.has(tensor)) return undefined;
      changes.set(tensor, { bytes: Buffer.concat([tensor.bytes, part]), lastStart: offset, crc });
    }
    if (at !== data.length) return undefined;
    return () => changes.forEach((change, tensor) => Object.assign(tensor, change));
  }
}

export class Pull {
  constructor(version, tensors) {
    this.version = version;
    this.tensors = tensors;
  }

  /** Undefined if it must be refused. */
  read(ranges) {
    if (!ranges.every((range) => inside(this.tensors, range))) return undefined;
    const parts = ranges.map(({ tensor, offset, length }) => [
      this.tensors[tensor].bytes,
      offset,
      offset + length,
    ]);
    return {
      data: Buffer.concat(parts.map(([bytes, start, end]) => bytes.subarray(start, end))),
      crc32c: parts.filter(([bytes, , end]) => end === bytes.length).map(([bytes]) => crc32c(bytes)),
    };
  }
}

export class Versions {
  /** Each is { model, number, tensors, pushed }, oldest first. */
  all = [];
  #keep;
  #highest = new Map();

  constructor(keep) {
    this.#keep = keep;
  }

  find(model, number = 0) {
    return this.all.findLast((each) => each.model === model && [0, each.number].includes(number));
  }

  allows({ model, expectedVersion }) {
    return [undefined, this.find(model)?.number ?? 0].includes(expectedVersion);
  }

  /** One that Fluid's service made, and no push, gives way to the next such. */
  add({ model, merge }, given, pushed) {
    const latest = this.find(model);
    const tensors = new Map([
      ...((merge && latest?.tensors) || []),
      ...given.map((each) => [each.name, each]),
    ]);
    const number = (this.#highest.get(model) ?? 0) + 1;
    this.#highest.set(model, number);
    this.all.push({ model, number, tensors, pushed });
    const own = this.all.filter((each) => each.model === model);
    const dropped = !pushed && latest?.pushed === false ? [latest] : own.slice(0, -this.#keep);
    this.all = this.all.filter((each) => !dropped.includes(each));
    return this.all.at(-1);
  }

  delete(model, number) {
    this.all = this.all.filter((each) => each.model !== model || ![0, each.number].includes(number));
  }
}

/** A version as a `VersionInfo` has it, but for its time. */
export function summaryOf({ model, number, tensors }) {
  return { model, version: number, tensorCount: tensors.size, byteLength: sizeOf([...tensors.values()]) };
}
