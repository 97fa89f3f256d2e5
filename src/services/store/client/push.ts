// One push to several servers. They go in step, so that each byte is read once and few are held.
import { performance } from 'node:perf_hooks';
import { throwIfAborted } from '../../../core/abort.js';
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { checkBoolean, checkFunction, checkInteger } from '../../../core/checks.js';
import { asError, inContext, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { missedServers, type Failures } from '../../../rpc/client/server-failures.js';
import {
  bytesOf,
  checkModelName,
  manifestPage,
  metadataEntries,
  pageBytes,
  versionFrom,
} from '../manifest.js';
import type { Metadata, VersionInfo } from '../manifest.js';
import { batchesOf, oneAhead, rangeMessage, RunningCrc, type Batch } from './batches.js';
import { pauseSince, type Lease, type StoreCallOptions } from './lease.js';
import type { Source } from './source.js';

/** The options that pushes and pulls both take. */
export interface TransferOptions extends StoreCallOptions {
  /** Verifies each tensor's CRC32C from end to end, and fails with `BAD_CHECKSUM`. It is off unless the client has it on. */
  readonly checksum?: StoreCallOptions['checksum'];
  /** Runs after each range of the transfer, with the bytes of elements moved so far and their total. */
  readonly onProgress?: (done: number, total: number) => void;
}

/** The options of `StoreClient.push`. */
export interface PushOptions extends TransferOptions {
  /** Strings to store with the version, by key. For `pushFile`, the default is the file's own metadata. */
  readonly metadata?: Metadata;
  /** Keeps the latest version's other tensors and metadata. By default the new version has only what is pushed. */
  readonly merge?: boolean;
  /** Fails with `MISMATCH` unless this is the latest version when the push commits. 0 means that there is none. */
  readonly expectedVersion?: number;
}

/** What became of a push on one server: either a `version` or an `error`. */
export type PushOutcome =
  | {
      /** The address of the server. */
      readonly server: string;
      /** The number of the version that the server committed. */
      readonly version: number;
      /** It is absent, since the server committed the push. */
      readonly error?: undefined;
    }
  | {
      /** The address of the server. */
      readonly server: string;
      /** It is absent, since the push failed on the server. */
      readonly version?: undefined;
      /** Why the push failed on the server. */
      readonly error: TensorwireError;
    };

/** The result of a push: the version as the first server committed it. Each server counts its own versions. */
export interface Pushed extends VersionInfo {
  /** The version that each server committed. */
  readonly outcomes: readonly PushOutcome[];
}

/** The error of a push that some server did not commit. Its code and details are those of the first such server. */
export class PushError extends TensorwireError {
  /** The version or the error of each server. Those that have a version keep it. */
  readonly outcomes: readonly PushOutcome[];

  /** @internal */
  constructor(error: TensorwireError, outcomes: readonly PushOutcome[]) {
    super(error.code, error.message, { ...Object.fromEntries(Object.entries(error)), cause: error.cause });
    this.outcomes = outcomes;
  }
}

export function checkTransfer({ onProgress }: TransferOptions): void {
  if (onProgress !== undefined) checkFunction('onProgress', onProgress);
}

function beginRequest(model: string, { infos }: Source, options: PushOptions): { byteLength: number } {
  const { metadata = {}, merge = false, expectedVersion: expected } = options;
  const request = {
    model: checkModelName(model),
    tensorCount: infos.length,
    byteLength: bytesOf(infos),
    metadata: metadataEntries(metadata),
    merge: checkBoolean('merge', merge),
    expectedVersion: expected === undefined ? undefined : checkInteger('expectedVersion', expected),
  };
  return request;
}

async function declare(lease: Lease, { infos }: Source): Promise<void> {
  for (let first = 0; first < infos.length;) {
    const manifest = manifestPage((index) => infos[index], first, pageBytes(lease.maxBodySize));
    await lease.call('Declare', { first, manifest });
    first += manifest.tensors.length;
  }
}

async function commit(lease: Lease): Promise<VersionInfo> {
  for (;;) {
    const askedAt = performance.now();
    const { version } = await lease.call('Commit', { waitMs: lease.waitMs }).catch((thrown: unknown) => {
      const error = asError(thrown);
      throw error.rpcCode === RpcCode.EREQUEST && error.field !== 'lease'
        ? error
        : inContext('the push may have committed', error);
    });
    if (version) return versionFrom(version);
    await pauseSince(askedAt);
  }
}

/** A server that fails gets no more, and the others go on. `leftOut` are those that cannot even be called. */
export async function push(
  leases: readonly Lease[],
  leftOut: Failures,
  model: string,
  source: Source,
  options: PushOptions,
): Promise<Pushed> {
  checkTransfer(options);
  const request = beginRequest(model, source, options);
  const failures = new Map<Lease, TensorwireError>();
  const versions = new Map<Lease, VersionInfo>();
  const live = (): Lease[] => leases.filter((lease) => !failures.has(lease));
  const onEach = (step: (lease: Lease) => Promise<unknown>): Promise<unknown> =>
    Promise.all(
      live().map((lease) => step(lease).catch((thrown: unknown) => failures.set(lease, asError(thrown)))),
    );

  const crc = options.checksum ? new RunningCrc() : undefined;
  const load = async (batch: Batch): Promise<{ ranges: object[]; bytes: IOBuf }> => {
    const bytes = await source.bytesOf(batch);
    const ended = await crc?.add(batch, bytes).catch((thrown: unknown) => {
      bytes.dispose();
      throw thrown;
    });
    return {
      bytes,
      ranges: batch.ranges.map((range) => ({ ...rangeMessage(range), crc32c: ended?.get(range) })),
    };
  };

  try {
    await onEach((lease) => lease.begin('BeginPush', request).then(() => declare(lease, source)));
    const maxBodySize = Math.min(...live().map((lease) => lease.maxBodySize));
    const wanted = (): number => source.batchBytes(Math.min(...live().map((lease) => lease.batchSize.bytes)));
    const batches = live().length > 0 ? batchesOf(source.infos, maxBodySize, wanted) : [];
    let done = 0;
    for await (const { ranges, bytes } of oneAhead(batches, load)) {
      await onEach((lease) =>
        lease.call('Write', { ranges }, { attachment: bytes, byteLength: bytes.length }),
      );
      done += bytes.length;
      bytes.dispose();
      if (live().length === 0) break;
      options.onProgress?.(done, request.byteLength);
    }
    throwIfAborted('the push', options.signal);
    await onEach(async (lease) => versions.set(lease, await commit(lease)));
  } finally {
    await Promise.all(leases.map((lease) => lease.release()));
  }

  const serverOf = (lease: Lease): string => lease.options.server ?? '';
  const missed = new Map([
    ...leftOut,
    ...Array.from(failures, ([lease, error]) => [serverOf(lease), error] as const),
  ]);
  const outcomes: PushOutcome[] = [
    ...Array.from(versions, ([lease, { version }]) => ({ server: serverOf(lease), version })),
    ...Array.from(missed, ([server, error]) => ({ server, error })),
  ];
  const order = leases.map(serverOf);
  outcomes.sort((a, b) => order.indexOf(a.server) - order.indexOf(b.server));
  const first = leases[0] && versions.get(leases[0]);
  if (first && missed.size === 0) return { ...first, outcomes };
  throw new PushError(missedServers(versions.size, missed), outcomes);
}
