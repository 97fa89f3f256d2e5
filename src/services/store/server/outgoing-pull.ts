// One reader's hold on a version's tensors, which later pushes and deletes leave alone.
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { limitError, TensorwireError } from '../../../core/errors.js';
import { built } from '../../../core/protobuf/parts.js';
import { show } from '../../../core/text.js';
import { manifestPage } from '../manifest.js';
import type { RangesRequest } from '../messages.js';
import type { Leased } from './leases.js';
import { checkRanges, lengthOf } from './ranges.js';
import type { Stored } from './stored.js';
import { versionCost, type Summary, type Version } from './version.js';

const MAX_NAMES = 65536;

function tensorsOf({ model, number, variables }: Version, names: readonly string[]): Stored[] {
  if (names.length === 0) return [...variables.values()].filter((stored) => stored.isTensor);
  if (names.length > MAX_NAMES) throw limitError('the number of names', names.length, MAX_NAMES);
  return names.map((name) => {
    const stored = variables.get(name);
    if (stored?.isTensor) return stored;
    const text = `version ${number} of ${show(model)} has no tensor ${show(name)}`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'name', value: name });
  });
}

export class OutgoingPull implements Leased {
  readonly heapBytes: number;
  readonly version: Summary;
  readonly metadata: ReadonlyMap<string, string>;
  readonly #source: Version;
  readonly #tensors: readonly Stored[];

  constructor(version: Version, names: readonly string[]) {
    this.#source = version;
    this.version = version.summary;
    this.metadata = version.metadata;
    this.#tensors = tensorsOf(version, names).map((stored) => stored.retain());
    this.heapBytes = versionCost(version.model, version.metadata, 0).heapBytes + 8 * this.tensorCount;
  }

  get holdsRoom(): boolean {
    return this.#tensors.some((stored) => this.#source.variables.get(stored.name) !== stored);
  }

  get tensorCount(): number {
    return this.#tensors.length;
  }

  page(first: number, maxBytes: number): object {
    return manifestPage((index) => this.#tensors[index]?.info, first, maxBytes);
  }

  /** The bytes refer to the tensors' own memory, and are the caller's to dispose of. */
  read(request: RangesRequest, maxBodySize: number): { bytes: IOBuf; checksums: Promise<number[]> } {
    const ranges = checkRanges(request, this.#tensors, ({ byteLength }) => byteLength);
    const length = lengthOf(ranges);
    if (length > maxBodySize) throw limitError('the bytes of the ranges', length, maxBodySize, 'maxBodySize');
    const bytes = built(new IOBuf(), (out) => {
      for (const { tensor, start, end } of ranges) {
        const part = tensor.slice(start, end);
        out.appendMove(part);
        part.dispose();
      }
    });
    const ended = request.checksums ? ranges.filter(({ tensor, end }) => end === tensor.byteLength) : [];
    return { bytes, checksums: checksumsOf(ended.map(({ tensor }) => tensor)) };
  }

  release(): void {
    for (const stored of this.#tensors) stored.release();
  }
}

/** It holds the tensors itself, since the lease may end meanwhile. */
async function checksumsOf(tensors: readonly Stored[]): Promise<number[]> {
  const checksums = new Map(tensors.map((stored) => [stored, 0]));
  for (const stored of checksums.keys()) stored.retain();
  try {
    for (const stored of checksums.keys()) checksums.set(stored, await stored.checksum());
    return tensors.map((stored) => checksums.get(stored) ?? 0);
  } finally {
    for (const stored of checksums.keys()) stored.release();
  }
}
