import { asBuffer } from '../../../core/buffer/bytes.js';
import { allocate, free } from '../../../core/buffer/pool.js';
import { checkChoice, checkInteger, checkObject, invalid } from '../../../core/checks.js';
import { fieldError, TensorwireError } from '../../../core/errors.js';
import { movedTo, withHostCopies } from '../../../core/tensor/host-copies.js';
import { NO_LOD } from '../../../core/tensor/lod.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import type { Channel } from '../../../rpc/client/channel.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import {
  ALL_TABLES,
  encodePsCommand,
  psDataReader,
  psGeoReader,
  psValuesReader,
  type KeyedRows,
  type PsCommand,
} from '../codec/ps-command.js';
import { dialect, paddleMethod } from '../dialect.js';
import { gatherRows, gatherToGpu } from '../rows.js';
import { ServerGroup, type GroupCallOptions, type GroupOptions } from '../server-group.js';
import { PS_COMMAND } from '../services.js';
import {
  checkFloats,
  checkServerPath,
  densePulls,
  denseWrites,
  sparsePulls,
  sparseWrites,
  type Floats,
  type Part,
  type PushFacts,
} from './commands.js';
import { keyWords, release, route, type Keys } from './keys.js';
import { denseBlock, Tables, type GeoTable, type PsTable, type SparseTable } from './tables.js';

/** The options of a `PsClient`. The default `timeoutMs` is Paddle's, which is 500 s. */
export interface PsClientOptions extends GroupOptions {
  /** The cluster's tables, or the text of a server's configuration. A wrong layout can crash Paddle's server. */
  readonly tables: string | readonly PsTable[];
  /** This trainer's number, for barriers and geo tables. The default is 0. */
  readonly clientId?: number;
}

/** The call options of a `PsClient`'s methods. */
export type PsCallOptions = GroupCallOptions;

/** The options of a pull from a parameter server. */
export interface PullOptions extends PsCallOptions {
  /** Your own float32 tensor to fill in place of new memory. */
  readonly into?: TensorLike;
}

/** The options of `PsClient.save` and `PsClient.load`. */
export interface StoreOptions extends PsCallOptions {
  /** The id or the name of the one table to save or load. The default is all of them. */
  readonly table?: number | string;
  /** Paddle's mode of saving. The default is `checkpoint`; `aging` is a checkpoint that also ages the keys. */
  readonly mode?: (typeof SAVE_MODES)[number];
}

/** The number of keys in a sparse table. */
export interface TableStatistics {
  /** The number of keys that the table holds. */
  readonly keys: bigint;
  /** The number of keys that have their whole embedding, and not only its first weight. */
  readonly keysWithEmbedx: bigint;
}

/** Paddle's modes of saving a table, in the order of their numbers. */
const SAVE_MODES = ['checkpoint', 'delta', 'base', 'aging'] as const;
/** Paddle's kinds of barrier, in the order of their numbers. */
const BARRIERS = ['send', 'receive', 'finished'] as const;
const READS: readonly string[] = ['pullDense', 'pullSparse', 'statistics'];

/**
 * A client for a cluster of Paddle 2.x parameter servers. A table is named by its id or its name. Only a read can run
 * twice. A write is not atomic: after a failure, which names its server, the other servers may have applied it.
 */
export class PsClient extends ServerGroup {
  readonly #tables: Tables;
  readonly #clientId: number;
  readonly #maxBodySize: number;

  /** Makes a client. `addresses` lists every server of the cluster, in the order of their ranks. */
  constructor(addresses: readonly (string | Channel)[], options: PsClientOptions) {
    // Paddle's own deadline, which saving a large table needs.
    super(addresses, options, 500_000);
    this.#tables = new Tables(options.tables, addresses.length);
    this.#clientId = checkInteger('clientId', options.clientId ?? 0, 0, 2 ** 31 - 1);
    this.#maxBodySize = Math.min(...this.channels.map(({ connections }) => connections.settings.maxBodySize));
  }

  /** The cluster's tables, as they were given or read from the configuration. */
  get tables(): readonly PsTable[] {
    return this.#tables.all;
  }

  /** Fetches a whole dense table as a vector, reading each server's share straight into its place. */
  async pullDense(table: number | string, options: PullOptions = {}): Promise<Tensor<'float32'>> {
    const dense = this.#tables.ofKind(table, 'dense');
    const block = denseBlock(dense, this.#tables.servers);
    return this.#filled([dense.size], options, ({ elements }) =>
      this.#run(densePulls(dense, this.#tables.servers), options, ({ start, end }) =>
        psValuesReader(elements.subarray(4 * start, 4 * end), 4 * (block - end + start)),
      ),
    );
  }

  /** Sends a gradient for a whole dense table by reference, so leave it unchanged until this settles. */
  async pushDense(table: number | string, gradient: Floats, options: PsCallOptions = {}): Promise<void> {
    const dense = this.#tables.ofKind(table, 'dense');
    await this.#run(denseWrites('pushDense', dense, this.#tables.servers, gradient), options);
  }

  /** Replaces the values of a whole dense table. They are sent by reference, so leave them unchanged until this settles. */
  async setDense(table: number | string, values: Floats, options: PsCallOptions = {}): Promise<void> {
    const dense = this.#tables.ofKind(table, 'dense');
    await this.#run(denseWrites('setDense', dense, this.#tables.servers, values), options);
  }

  /** Fetches one row for each key of a sparse or geo table, in the order given and including repeats. */
  async pullSparse(
    table: number | string,
    keys: Keys,
    options: PullOptions & {
      /** Tells the server that a push for these keys will follow. The default is false. */
      readonly training?: boolean;
    } = {},
  ): Promise<Tensor<'float32'>> {
    checkObject('options', options);
    const sparse = this.#tables.ofKind(table, 'sparse', 'geo');
    const routing = await withHostCopies([keys], ([onHost]) =>
      route(keyWords(onHost), sparse, this.#tables.servers),
    );
    const parts = sparsePulls(sparse, routing, options.training ?? false, this.#maxBodySize);
    const rowBytes = 4 * sparse.width;
    return this.#filled([routing.slots.length, sparse.width], options, async (result) => {
      const distinct = allocate(routing.counts.length * rowBytes, 'any');
      try {
        await this.#run(parts, options, ({ start, end }) =>
          psValuesReader(distinct.subarray(start * rowBytes, end * rowBytes)),
        );
        if (result.device === 'cpu') gatherRows(distinct, routing.slots, rowBytes, result.bytes);
        else await gatherToGpu(distinct, routing.slots, result, options.signal);
        release(routing.words, routing.counts, routing.slots);
      } finally {
        free(distinct);
      }
    });
  }

  /** Sends a gradient row for each key, as wide as a pulled row; for a geo table, a delta. A repeated key's rows are summed. */
  async pushSparse(
    table: number | string,
    keys: Keys,
    gradients: Floats,
    options: PsCallOptions & PushFacts = {},
  ): Promise<void> {
    checkObject('options', options);
    const sparse = this.#tables.ofKind(table, 'sparse', 'geo');
    await this.#writeRows('pushSparse', sparse, keys, gradients, options);
  }

  /** Replaces rows of a geo table. If a key is repeated, its last row counts. */
  async setSparse(
    table: number | string,
    keys: Keys,
    values: Floats,
    options: PsCallOptions = {},
  ): Promise<void> {
    checkObject('options', options);
    await this.#writeRows('setSparse', this.#tables.ofKind(table, 'geo'), keys, values, options);
  }

  /** Fetches the rows of a geo table that have changed since this `clientId` last asked. */
  async pullGeo(table: number | string, options: PsCallOptions = {}): Promise<KeyedRows> {
    const { id: tableId, width, trainers } = this.#tables.ofKind(table, 'geo');
    if (this.#clientId >= trainers)
      throw invalid(
        'clientId',
        this.#clientId,
        `table ${tableId} keeps updates for ${trainers} trainers`,
        trainers - 1,
      );
    checkObject('options', options);
    const device = this.deviceFor(options);
    const parts = await this.#run(this.#toAll('pullGeo', tableId), { ...options, device: 'cpu' }, () =>
      psGeoReader(width),
    );
    const keys = new BigUint64Array(parts.reduce((sum, part) => sum + part.keys.length, 0));
    const values = Tensor.zeros('float32', [keys.length, width]);
    let at = 0;
    for (const part of parts) {
      keys.set(part.keys, at);
      values.bytes.set(part.values.bytes, 4 * width * at);
      at += part.keys.length;
      part.values.dispose();
    }
    return { keys, values: await movedTo(values, device, options.signal) };
  }

  /** Waits until every trainer has reached the barrier. `finished` takes this trainer out of their number. */
  async barrier(kind: (typeof BARRIERS)[number] = 'send', options: PsCallOptions = {}): Promise<void> {
    const tableId = this.tables.findLast((table) => table.kind === 'barrier')?.id;
    if (tableId === undefined)
      throw new TensorwireError('NOT_FOUND', 'the layout has no barrier table', { field: 'tables' });
    const params = [String(BARRIERS.indexOf(checkChoice('kind', kind, BARRIERS)))];
    await this.#run(this.#toAll('barrier', tableId, params), options);
  }

  /** Has each server write its share of the tables under `path`, on its own file system. */
  save(path: string, options: StoreOptions = {}): Promise<void> {
    return this.#store('save', path, options);
  }

  /** Has each server read its share of the tables from under `path`, on its own file system. */
  load(path: string, options: StoreOptions = {}): Promise<void> {
    return this.#store('load', path, options);
  }

  /** Ages a sparse table's keys, and drops those that its accessor's thresholds rule out. */
  async shrink(table: number | string, threshold = 0, options: PsCallOptions = {}): Promise<void> {
    const { id } = this.#tables.ofKind(table, 'sparse');
    await this.#run(this.#toAll('shrink', id, [String(checkInteger('threshold', threshold))]), options);
  }

  /** Empties one table, or all. It fails with `UNSUPPORTED` if a sparse table keeps its keys, as on Paddle 2.6.2. */
  async clear(table?: number | string, options: PsCallOptions = {}): Promise<void> {
    const one = table === undefined ? undefined : this.#tables.find(table);
    const sparse = (one ? [one] : this.tables).filter(({ kind }) => kind === 'sparse');
    const countKeys = (): Promise<bigint[]> =>
      Promise.all(sparse.map(async ({ id }) => (await this.statistics(id, options)).keys));
    const before = await countKeys();
    await this.#run(this.#toAll(one ? 'clearOne' : 'clearAll', one?.id), options);
    for (const [index, keys] of (await countKeys()).entries()) {
      const had = before[index] ?? 0n;
      // Trainers may have pushed since, so only a count that has not fallen shows that nothing was cleared.
      if (had > 0n && keys >= had) {
        const rule = `the servers reported success, but it still has ${keys} keys`;
        throw fieldError('UNSUPPORTED', 'table', sparse[index]?.id, rule);
      }
    }
  }

  /** Counts the keys of a sparse table over all servers. */
  async statistics(
    table: number | string,
    options: PsCallOptions = {},
  ): Promise<
    TableStatistics & {
      /** The counts of each server, in the order of their ranks. */
      readonly servers: readonly TableStatistics[];
    }
  > {
    const { id } = this.#tables.ofKind(table, 'sparse');
    const servers = await this.#run(this.#toAll('statistics', id), options, () => statisticsReader);
    const total = (field: keyof TableStatistics): bigint =>
      servers.reduce((sum, server) => sum + server[field], 0n);
    return { keys: total('keys'), keysWithEmbedx: total('keysWithEmbedx'), servers };
  }

  /** Stops every server of the cluster. */
  async stop(options: PsCallOptions = {}): Promise<void> {
    await this.#run(this.#toAll('stop'), options);
  }

  async #store(action: 'save' | 'load', path: string, options: StoreOptions): Promise<void> {
    checkObject('options', options);
    const { table, mode = 'checkpoint' } = options;
    const params = [checkServerPath(path), String(SAVE_MODES.indexOf(checkChoice('mode', mode, SAVE_MODES)))];
    const one = table === undefined ? undefined : this.#tables.find(table);
    await this.#run(this.#toAll(`${action}${one ? 'One' : 'All'}`, one?.id, params), options);
  }

  /** A repeated key's rows are merged on the host, so whatever is on a GPU comes there first. */
  async #writeRows(
    name: 'pushSparse' | 'setSparse',
    table: SparseTable | GeoTable,
    keys: Keys,
    rows: Floats,
    options: PsCallOptions & PushFacts,
  ): Promise<void> {
    const given = [keys, rows, options.shows, options.clicks] as const;
    const parts = await withHostCopies(given, ([ids, values, shows, clicks]) => {
      const routing = route(keyWords(ids), table, this.#tables.servers);
      const facts = { slot: options.slot, shows, clicks };
      return sparseWrites(name, table, routing, values, facts, this.#maxBodySize);
    });
    await this.#run(parts, options);
  }

  /** `into` or a new tensor, once `fill` has written all of it. */
  async #filled(
    shape: readonly number[],
    options: PullOptions,
    fill: (result: Tensor) => Promise<unknown>,
  ): Promise<Tensor<'float32'>> {
    checkObject('options', options);
    const count = shape.reduce((product, size) => product * size, 1);
    const into =
      options.into && checkFloats('into', Tensor.from(options.into), count, 'the result', shape[1]);
    const result =
      into ??
      Tensor.allocate({ dtype: 'float32', shape, lod: NO_LOD }, 4 * count, 'any', this.deviceFor(options));
    try {
      await fill(result);
      // Memory that was taken away in between would otherwise pass for filled.
      await result.ready();
      return result as Tensor<'float32'>;
    } catch (thrown) {
      if (!into) result.dispose();
      throw thrown;
    }
  }

  #toAll(name: PsCommand['name'], tableId = ALL_TABLES, params?: readonly string[]): Part[] {
    const command = { name, tableId, params };
    return Array.from({ length: this.#tables.servers }, (_, server) => ({
      server,
      start: 0,
      end: 0,
      command,
    }));
  }

  #run<T = Uint8Array>(
    parts: readonly Part[],
    options: PsCallOptions,
    readerFor: (part: Part) => PayloadReader<T> = () => psDataReader as PayloadReader<T>,
  ): Promise<T[]> {
    const calls = parts.map((part) => {
      const { server, command } = part;
      const codec = dialect(
        (message: PsCommand) => encodePsCommand(message, this.#clientId),
        () => readerFor(part),
      );
      const method = paddleMethod(PS_COMMAND, codec, codec, READS.includes(command.name));
      return { server, method: { ...method, label: command.name }, message: command };
    });
    return this.callAll(calls, options);
  }
}

const statisticsReader: PayloadReader<TableStatistics> = function* (message, placer) {
  const data = asBuffer(yield* psDataReader(message, placer));
  if (data.length !== 16)
    throw fieldError('BAD_MESSAGE', 'the length of data', data.length, 'statistics take 16 bytes', 16);
  return { keys: data.readBigInt64LE(0), keysWithEmbedx: data.readBigInt64LE(8) };
};
