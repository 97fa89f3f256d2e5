import { performance } from 'node:perf_hooks';
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { checkInteger, checkObject } from '../../../core/checks.js';
import { checkDevice } from '../../../core/device/device.js';
import { asError, fieldError, limitError, TensorwireError } from '../../../core/errors.js';
import type { NamedVariables } from '../../../core/tensor/variable.js';
import { byCodePoint } from '../../../core/text.js';
import { openTensorFile, pathText, writeStreamed, writeTensors } from '../../../files/tensor-file.js';
import type { ReadOptions, TensorFile, WriteOptions } from '../../../files/tensor-file.js';
import { Channel } from '../../../rpc/client/channel.js';
import { whenListed } from '../../../rpc/client/listed-servers.js';
import { missedServers, noServerAnswered, type Failures } from '../../../rpc/client/server-failures.js';
import { checkModelName, heapBytesOf, pageBytes, versionFrom } from '../manifest.js';
import type { ModelTensor, TensorInfo, VersionInfo } from '../manifest.js';
import type { VersionMessage } from '../messages.js';
import { storeMethod } from '../methods.js';
import type { Indexed } from './batches.js';
import { isTransient, Lease, pauseSince, StoreEndpoint, type StoreCallOptions } from './lease.js';
import {
  checkSelection,
  destinationsOf,
  MAX_LISTING_HEAP,
  Pull,
  type FoundVersion,
  type PullOptions,
  type SelectOptions,
} from './pull.js';
import { push, type Pushed, type PushOptions } from './push.js';
import { fileSource, memorySource, type Source } from './source.js';

/** One version of a model with its tensors, as `StoreClient.pull` returns it. */
export interface Model extends FoundVersion {
  /** The tensors that were pulled, by name. They are yours to dispose of. */
  readonly tensors: Map<string, ModelTensor>;
}

/** One version of a model, with descriptions of its tensors in place of their elements. */
export interface ModelInfo extends FoundVersion {
  /** The name, dtype, shape and size of each tensor that was selected. */
  readonly tensors: readonly TensorInfo[];
}

/** The options of `StoreClient.pushFile`. */
export interface PushFileOptions extends PushOptions, Pick<ReadOptions, 'onWarning'> {}
/** The options of `StoreClient.pullFile`. */
export interface PullFileOptions extends SelectOptions, Pick<WriteOptions, 'format'> {}

/** The options of `StoreClient.delete`. */
export interface DeleteOptions extends StoreCallOptions {
  /** The one version to delete. The default is every version. */
  readonly version?: number;
}

/** The options of `StoreClient.watch`. */
export interface WatchOptions extends StoreCallOptions {
  /** The version that you have already. Without it, the first item is the latest version, once there is one. */
  readonly after?: number;
}

/** How often a watch of several servers looks for one that now comes first. */
const RECHECK_MS = 1000;

const infoOf = ({ version, infos }: Pull): ModelInfo => ({
  ...version,
  tensors: infos.map(({ name, dtype, shape, lod, byteLength, rowIds }) => ({
    ...{ name, dtype, shape, lod, byteLength },
    ...(rowIds && { rowIds }),
  })),
});

/**
 * A `Channel` that pushes whole models to a `StoreServer` and pulls them back. A target's servers are replicas: a push
 * or a delete goes to all of them, and a read to the first that has what it asks for. The option `server` keeps any
 * operation to one.
 * @example
 * const client = new StoreClient('127.0.0.1:8000');
 * await client.push('encoder', { w: Tensor.zeros('float32', [2, 3]) });
 * const { version, tensors } = await client.pull('encoder');
 */
export class StoreClient extends Channel {
  /**
   * Makes a new version of a model, sent from the tensors' own memory, so leave them unchanged until this settles. If
   * any server does not commit it, this rejects with a `PushError`.
   */
  async push(model: string, tensors: NamedVariables, options: PushOptions = {}): Promise<Pushed> {
    checkObject('options', options);
    return this.#push(model, memorySource(tensors), options);
  }

  /** Makes a new version of a model from a tensor file or a model's folder, holding only a little in memory at a time. */
  async pushFile(
    model: string,
    path: string | URL | TensorFile,
    options: PushFileOptions = {},
  ): Promise<Pushed> {
    checkObject('options', options);
    const given = typeof path === 'object' && 'entries' in path;
    const file = given ? path : await openTensorFile(path, { onWarning: options.onWarning });
    try {
      const { metadata = file.metadata } = options;
      return await this.#push(model, await fileSource(file), { ...options, metadata });
    } finally {
      if (!given) await file.close();
    }
  }

  /**
   * Fetches a model's tensors, by default from its latest version, reading each straight into its place. An unknown
   * model or version is `NOT_FOUND`. After a failure, the contents of `into` are unspecified.
   */
  async pull(model: string, options: PullOptions = {}): Promise<Model> {
    checkObject('options', options);
    const into = destinationsOf(options.into ?? {});
    const device = checkDevice(options.device ?? this.defaults.device);
    return this.withPull(model, options, async (pull) => ({
      ...pull.version,
      tensors: await pull.tensors(into, device),
    }));
  }

  /**
   * Writes a version of a model and its metadata to a file or a folder; a failure leaves an existing file whole. Only a
   * little is in memory at a time, unless the tensors include a `SelectedRows`.
   */
  async pullFile(model: string, file: string | URL, options: PullFileOptions = {}): Promise<ModelInfo> {
    const path = pathText(file);
    return this.withPull(model, options, async (pull) => {
      const writing = { format: options.format, metadata: pull.version.metadata };
      const infos = new Map(pull.infos.map((info) => [info.name, info]));
      if (pull.infos.some(({ rowIds }) => rowIds)) {
        const tensors = await pull.tensors(new Map(), 'cpu');
        await writeTensors(path, tensors, writing).finally(() => {
          for (const tensor of tensors.values()) tensor.dispose();
        });
      } else {
        await writeStreamed(path, infos, writing, async function* (names): AsyncGenerator<IOBuf> {
          for await (const { bytes } of pull.batches(names.map((name) => infos.get(name) as Indexed)))
            yield bytes;
        });
      }
      return infoOf(pull);
    });
  }

  /** Fetches a version's metadata, and its tensors' names, dtypes, shapes and sizes, without their elements. */
  describe(model: string, options: SelectOptions = {}): Promise<ModelInfo> {
    return this.withPull(model, options, (pull) => Promise.resolve(infoOf(pull)));
  }

  /** Lists every version that the store keeps, sorted by model and then by number. */
  list(options: StoreCallOptions = {}): Promise<VersionInfo[]> {
    return this.onFirst(options, async (own) => {
      const all: VersionInfo[] = [];
      let heapBytes = 0;
      const maxBytes = Math.floor(pageBytes(this.connections.settings.maxBodySize));
      for (let after = 0n; ;) {
        const { versions, next } = await new StoreEndpoint(this, own).call('ListModels', { after, maxBytes });
        for (const version of versions) {
          if ((heapBytes += heapBytesOf(version.model, [])) > MAX_LISTING_HEAP)
            throw limitError('the heap for the listing', heapBytes, MAX_LISTING_HEAP);
          all.push(versionFrom(version));
        }
        if (next === 0n) return all.sort((a, b) => byCodePoint(a.model, b.model) || a.version - b.version);
        if (next <= after || versions.length === 0)
          throw fieldError('BAD_MESSAGE', 'next', next, "the server's listing does not end");
        after = next;
      }
    });
  }

  /** Deletes a model or one version, without disturbing pulls in progress. It is `NOT_FOUND` only if no server had it. */
  async delete(model: string, options: DeleteOptions = {}): Promise<void> {
    const { servers, leftOut } = await this.serversFor(options);
    const { version } = options;
    const request = { model: checkModelName(model), version };
    if (version !== undefined) checkInteger('version', version, 1);
    const [failures, absent] = [new Map(leftOut), new Map<string, TensorwireError>()];
    const deleting = servers.map((own) =>
      new StoreEndpoint(this, own).call('Delete', request).catch((thrown: unknown) => {
        const error = asError(thrown);
        (error.code === 'NOT_FOUND' ? absent : failures).set(own.server ?? '', error);
      }),
    );
    await Promise.all(deleting);
    if (failures.size > 0) throw missedServers(servers.length + leftOut.size - failures.size, failures);
    if (absent.size === servers.length) throw noServerAnswered(absent);
  }

  /**
   * Yields the model's latest version whenever that changes, so a slow loop skips versions. Once a server has answered,
   * it outlasts broken connections and restarts. It ends when you leave the loop, and fails when the signal fires or
   * the client closes.
   */
  async *watch(model: string, options: WatchOptions = {}): AsyncGenerator<VersionInfo, void, void> {
    checkObject('options', options);
    let known = {
      model: checkModelName(model),
      version: checkInteger('after', options.after ?? 0),
      committedAt: 0,
    };
    const state = { answered: false };
    const ask = async (own: StoreCallOptions, alone: boolean): Promise<VersionMessage | undefined> => {
      const server = new StoreEndpoint(this, own);
      const waitMs = state.answered ? Math.min(server.waitMs, alone ? Infinity : RECHECK_MS) : 0;
      // As a pull does, it passes over a server that lacks the model.
      const has = alone || (await server.call('Watch', { model })).version !== undefined;
      const reply = has ? await server.call('Watch', { ...known, waitMs }) : undefined;
      state.answered = true;
      if (reply) return reply.version;
      throw new TensorwireError('NOT_FOUND', 'it lacks the model');
    };
    for (;;) {
      const [askedAt, waited] = [performance.now(), state.answered];
      const version = await this.onFirst(options, ask).catch((thrown: unknown) => {
        const error = asError(thrown);
        const passing = isTransient(error) || error.code === 'TIMEOUT' || error.code === 'NOT_FOUND';
        if (!state.answered || !passing) throw error;
        return undefined;
      });
      if (version === undefined) {
        if (waited) await pauseSince(askedAt);
        continue;
      }
      const info = versionFrom(version);
      known = { model, version: info.version, committedAt: Number(version.committedAt) };
      yield info;
    }
  }

  /** @internal */
  async withPull<T>(model: string, options: SelectOptions, use: (pull: Pull) => Promise<T>): Promise<T> {
    checkObject('options', options);
    checkSelection(model, options);
    const settled = { ...options, checksum: options.checksum ?? this.defaults.checksum };
    const pull = await this.onFirst(options, (own) => Pull.begin(new Lease(this, own), model, settled));
    return use(pull).finally(() => pull.close());
  }

  async #push(model: string, source: Source, options: PushOptions): Promise<Pushed> {
    try {
      const { servers, leftOut } = await this.serversFor(options);
      const leases = servers.map((own) => new Lease(this, own));
      const settled = { ...options, checksum: options.checksum ?? this.defaults.checksum };
      return await push(leases, leftOut, model, source, settled);
    } finally {
      await source.close();
    }
  }

  /** @internal The options for each server, those that are up first; and what the naming lists that cannot be called. */
  async serversFor(options: StoreCallOptions): Promise<{ servers: StoreCallOptions[]; leftOut: Failures }> {
    checkObject('options', options);
    // A pull's destinations are no one call's.
    const own = { ...options, into: undefined };
    if (options.server !== undefined) return { servers: [own], leftOut: new Map() };
    const listed = await whenListed(this, storeMethod('ListModels'), options, (servers) => servers);
    // The call then fails with the channel's reason for having none. A retry could find several, and would reach only one.
    if (listed.length === 0) return { servers: [{ ...own, maxRetries: 0 }], leftOut: new Map() };
    return {
      servers: listed.map((server) => ({ ...own, server })),
      leftOut: new Map(this.connections.cluster.leftOut),
    };
  }

  /** @internal Reads from each server in turn, until one succeeds or `isFinal` says that no other would. */
  async onFirst<T>(
    options: StoreCallOptions,
    read: (own: StoreCallOptions, alone: boolean) => Promise<T>,
    isFinal = ({ code }: TensorwireError): boolean => code === 'ABORTED' || code === 'CLOSED',
  ): Promise<T> {
    const failures = new Map<string, TensorwireError>();
    const { servers } = await this.serversFor(options);
    for (const own of servers) {
      try {
        return await read(own, servers.length === 1);
      } catch (thrown) {
        const error = asError(thrown);
        if (isFinal(error)) throw error;
        failures.set(own.server ?? '', error);
      }
    }
    throw noServerAnswered(failures);
  }
}
