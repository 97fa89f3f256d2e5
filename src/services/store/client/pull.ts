// Reading one version from one server, into tensors or as a stream of bytes.
import { isMap } from 'node:util/types';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { allocate, free } from '../../../core/buffer/pool.js';
import { checkInteger } from '../../../core/checks.js';
import type { Device } from '../../../core/device/device.js';
import { appendElements, type Elements } from '../../../core/device/span.js';
import { asError, fieldError, inContext, limitError } from '../../../core/errors.js';
import { HEAP_LIMIT } from '../../../core/heap.js';
import { built } from '../../../core/protobuf/parts.js';
import { SelectedRows } from '../../../core/tensor/selected-rows.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import { checkFits } from '../../../schema/payload/filling.js';
import { tensorMap, type Tensors } from '../../../schema/payload/layout.js';
import { checkCrc } from '../checksum.js';
import { bytesOf, checkModelName, heapBytesOf, metadataFrom, pageBytes, readManifest } from '../manifest.js';
import { valuesOf, versionFrom, withRowIds, type ModelTensor, type VersionInfo } from '../manifest.js';
import { bufferedSize } from './batch-size.js';
import { batchesOf, oneAhead, rangeMessage, RunningCrc, type Batch, type Indexed } from './batches.js';
import type { Lease } from './lease.js';
import { checkTransfer, type TransferOptions } from './push.js';
import { checkSelectors, namesToLookUp, select, type Selector } from './selection.js';

/** Chooses a version of a model, and some of its tensors. */
export interface SelectOptions extends TransferOptions {
  /** The version to read. The default is the latest. */
  readonly version?: number;
  /** The names or patterns of the tensors to read. The default is all. One that matches nothing is `NOT_FOUND`. */
  readonly names?: readonly Selector[];
}

/** The options of `StoreClient.pull`. */
export interface PullOptions extends SelectOptions {
  /** Your own tensors, by name, to fill in place of new memory. Each must be among those pulled, with its dtype and shape. */
  readonly into?: Tensors | ReadonlyMap<string, ModelTensor>;
}

/** A version of a model as one server has it. Its counts are of the whole version, whatever was selected. */
export interface FoundVersion extends VersionInfo {
  /** The address of the server that it was read from. */
  readonly server: string;
  /** The strings that were pushed with the version, by key. */
  readonly metadata: Map<string, string>;
}

const MAX_RUN_BYTES = 1024 * 1024 * 1024;
const MAX_RUN_TENSORS = 4096;
/** What a server's listing may take. */
export const MAX_LISTING_HEAP = Math.floor(HEAP_LIMIT / 4);

export function checkSelection(model: string, options: SelectOptions): void {
  checkModelName(model);
  checkSelectors(options.names);
  checkTransfer(options);
  if (options.version !== undefined) checkInteger('version', options.version, 1);
}

/** It takes an earlier pull's tensors, among which a SelectedRows lends its values. */
export function destinationsOf(into: NonNullable<PullOptions['into']>): Map<string, Tensor> {
  if (!isMap(into)) return tensorMap('into', into);
  const entries = Array.from(
    into as Map<string, ModelTensor>,
    ([name, each]) => [name, each instanceof SelectedRows ? valuesOf(each) : each] as const,
  );
  return tensorMap('into', new Map(entries));
}

async function listTensors(lease: Lease, count: number): Promise<Map<string, Indexed>> {
  const all = new Map<string, Indexed>();
  let heapBytes = 0;
  while (all.size < count) {
    const request = { first: all.size, maxBytes: Math.floor(pageBytes(lease.maxBodySize)) };
    const page = await lease.call('ListTensors', request, {
      receive: ({ manifest }, { meter }) => readManifest(manifest, meter),
    });
    if (page.length === 0 || all.size + page.length > count)
      throw fieldError('BAD_MESSAGE', 'tensor_count', count, `the server listed ${all.size + page.length}`);
    for (const info of page) {
      if (all.has(info.name))
        throw fieldError('BAD_MESSAGE', 'name', info.name, 'the server listed it twice');
      if ((heapBytes += heapBytesOf(info.name, info.lod)) > MAX_LISTING_HEAP)
        throw limitError("the heap for the model's names and LoDs", heapBytes, MAX_LISTING_HEAP);
      all.set(info.name, { ...info, index: all.size });
    }
  }
  return all;
}

/**
 * The tensors to allocate when the one at `first` is due. V8 runs a full collection whenever buffers have grown by some
 * tens of MiB, but few for a run that is allocated at once. Memory is not resident until it is written.
 */
function runFrom(infos: readonly Indexed[], first: number): Indexed[] {
  let bytes = 0;
  const candidates = infos.slice(first, first + MAX_RUN_TENSORS);
  return candidates.filter(({ byteLength }, index) => (bytes += byteLength) <= MAX_RUN_BYTES || index === 0);
}

function allocated(info: Indexed, device: Device): Tensor {
  try {
    return Tensor.allocate(info, info.byteLength, 'any', device);
  } catch (thrown) {
    throw inContext(`tensor ${show(info.name)}`, asError(thrown));
  }
}

export class Pull {
  readonly version: FoundVersion;
  /** Those that were selected. */
  readonly infos: readonly Indexed[];
  readonly #lease: Lease;
  readonly #options: SelectOptions;
  readonly #crc: RunningCrc | undefined;
  readonly #total: number;
  #done = 0;

  private constructor(
    lease: Lease,
    version: FoundVersion,
    infos: readonly Indexed[],
    options: SelectOptions,
  ) {
    this.version = version;
    this.infos = infos;
    this.#lease = lease;
    this.#options = options;
    this.#crc = options.checksum ? new RunningCrc() : undefined;
    this.#total = bytesOf(infos);
  }

  /** The server keeps this version for it until `close`. */
  static async begin(lease: Lease, model: string, options: SelectOptions): Promise<Pull> {
    const { version: number, names } = options;
    const lookedUp = namesToLookUp(names);
    try {
      const reply = await lease.begin('BeginPull', { model, version: number, names: lookedUp });
      const server = lease.options.server ?? '';
      const version = { ...versionFrom(reply.version), server, metadata: metadataFrom(reply.metadata) };
      if (number !== undefined && version.version !== number)
        throw fieldError('BAD_MESSAGE', 'version', version.version, `${number} was asked for`, number);
      const all = await listTensors(lease, lookedUp.length || version.tensorCount);
      const bytes = bytesOf(all.values());
      if (lookedUp.length === 0 && bytes !== version.byteLength)
        throw fieldError(
          'BAD_MESSAGE',
          'byte_length',
          version.byteLength,
          `the tensors have ${bytes}`,
          bytes,
        );
      const owner = `version ${version.version} of ${show(model)} on ${server}`;
      return new Pull(lease, version, names ? select(all, names, owner) : [...all.values()], options);
    } catch (thrown) {
      await lease.release();
      throw thrown;
    }
  }

  /** Each range is read straight into its place. `into` is checked before anything is written to it. */
  async tensors(into: ReadonlyMap<string, Tensor>, device: Device): Promise<Map<string, ModelTensor>> {
    const described = new Map(this.infos.map((info) => [info.name, info]));
    for (const [name, tensor] of into) {
      const info = described.get(name);
      if (info === undefined) throw fieldError('MISMATCH', 'into', name, 'no such tensor is being pulled');
      checkFits(`into[${show(name)}]`, tensor, info);
    }
    const made = new Map<Indexed, Tensor>();
    const wanted = this.infos.filter(({ name }) => !into.has(name));
    // Tensors are due in order, and a server has to send one run's bytes before we allocate the next.
    const valuesOf = (info: Indexed): Tensor => {
      while (!into.has(info.name) && !made.has(info))
        for (const each of runFrom(wanted, made.size)) made.set(each, allocated(each, device));
      return into.get(info.name) ?? (made.get(info) as Tensor);
    };
    try {
      for (const batch of this.#batchesOf(this.infos)) {
        const { ranges } = batch;
        await this.#read(
          batch,
          ranges.map(({ info, offset, length }) => valuesOf(info).elements.subarray(offset, offset + length)),
        );
      }
      for (const { name, lod } of this.infos) into.get(name)?.setLod(lod);
      return new Map(this.infos.map((info) => [info.name, withRowIds(valuesOf(info), info)]));
    } catch (thrown) {
      for (const tensor of made.values()) tensor.dispose();
      throw thrown;
    }
  }

  /** The elements of these tensors, end to end. Each batch's bytes are the caller's to dispose of. */
  batches(infos: readonly Indexed[]): AsyncGenerator<{ batch: Batch; bytes: IOBuf }, void> {
    return oneAhead(this.#batchesOf(infos, bufferedSize), async (batch) => {
      const place = allocate(batch.byteLength, 'any');
      try {
        await this.#read(batch, [place]);
        return { batch, bytes: new IOBuf().appendRef(place) };
      } finally {
        free(place);
      }
    });
  }

  close(): Promise<void> {
    return this.#lease.release();
  }

  #batchesOf(infos: readonly Indexed[], sizeFor = (wanted: number): number => wanted): Iterable<Batch> {
    const { maxBodySize, batchSize } = this.#lease;
    return batchesOf(infos, maxBodySize, () => sizeFor(batchSize.bytes));
  }

  async #read(batch: Batch, places: readonly Elements[]): Promise<void> {
    const { byteLength } = batch;
    const request = { ranges: batch.ranges.map(rangeMessage), checksums: this.#crc !== undefined };
    const expected = await this.#lease.call('Read', request, {
      byteLength,
      *receive({ crc32c }, { remaining }) {
        if (remaining !== byteLength)
          throw fieldError(
            'BAD_VARIABLE',
            "the attachment's size",
            remaining,
            `${byteLength} were asked for`,
            byteLength,
          );
        yield* places;
        return crc32c;
      },
    });
    if (this.#crc) {
      const landed = built(new IOBuf(), (out) =>
        places.reduce((all, place) => appendElements(all, place), out),
      );
      const ended = await this.#crc.add(batch, landed).finally(landed.dispose.bind(landed));
      for (const [index, [{ info }, crc]] of [...ended].entries()) checkCrc(info.name, crc, expected[index]);
    }
    this.#options.onProgress?.((this.#done += batch.byteLength), this.#total);
  }
}
