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
import { keyWords, route, type Keys } from './keys.js';
import { denseBlock, Tables, type GeoTable, type PsTable, type SparseTable } from './tables.js';

export interface PsClientOptions extends GroupOptions {
  /** The tables, or the text of a server's configuration. */
  readonly tables: string | readonly PsTable[];
  /** Which trainer this is, to barriers and geo tables: 0. */
  readonly clientId?: number;
}

export type PsCallOptions = GroupCallOptions;

export interface PullOptions extends PsCallOptions {
  /** Receives the floats in place of pooled memory. */
  readonly into?: TensorLike;
}

export interface StoreOptions extends PsCallOptions {
  /** All of them unless set. */
  readonly table?: number | string;
  /** `checkpoint` unless set. `aging` is a checkpoint that also ages the keys. */
  readonly mode?: (typeof SAVE_MODES)[number];
}

export interface TableStatistics {
  readonly keys: bigint;
  /** Those that have more than their first weight yet. */
  readonly keysWithEmbedx: bigint;
}

const SAVE_MODES = ['checkpoint', 'delta', 'base', 'aging'] as const;
const BARRIERS = ['send', 'receive', 'finished'] as const;
const READS: readonly string[] = ['pullDense', 'pullSparse', 'statistics'];

/**
 * A client of a cluster of Paddle's parameter servers. A table is named by its id or its name. Only a read can
 * run twice. A write is not atomic: after a failure, which names its server, the others may have applied it.
 */
export class PsClient extends ServerGroup {
  readonly #tables: Tables;
  readonly #clientId: number;
  readonly #maxBodySize: number;

  /** `addresses` are all the servers, in the order of their ranks. */
  constructor(addresses: readonly (string | Channel)[], options: PsClientOptions) {
    // Paddle's own deadline, which saving a large table needs.
    super(addresses, options, 500_000);
    this.#tables = new Tables(options.tables, addresses.length);
    this.#clientId = checkInteger('clientId', options.clientId ?? 0, 0, 2 ** 31 - 1);
    this.#maxBodySize = Math.min(...this.channels.map(({ connections }) => connections.settings.maxBodySize));
  }

  get tables(): readonly PsTable[] {
    return this.#tables.all;
  }

  /** The whole table, each server's share read straight into its place. */
  async pullDense(table: number | string, options: PullOptions = {}): Promise<Tensor<'float32'>> {
    const dense = this.#tables.ofKind(table, 'dense');
    const block = denseBlock(dense, this.#tables.servers);
    return this.#filled([dense.size], options, ({ elements }) =>
      this.#run(densePulls(dense, this.#tables.servers), options, ({ start, end }) =>
        psValuesReader(elements.subarray(4 * start, 4 * end), 4 * (block - end + start)),
      ),
    );
  }

  /** Sends a gradient for the whole table, by reference: leave it unchanged until this resolves. */
  async pushDense(table: number | string, gradient: Floats, options: PsCallOptions = {}): Promise<void> {
    const dense = this.#tables.ofKind(table, 'dense');
    await this.#run(denseWrites('pushDense', dense, this.#tables.servers, gradient), options);
  }

  async setDense(table: number | string, values: Floats, options: PsCallOptions = {}): Promise<void> {
    const dense = this.#tables.ofKind(table, 'dense');
    await this.#run(denseWrites('setDense', dense, this.#tables.servers, values), options);
  }

  /** A row for each key, in the order given, repeats and all. `training` tells the server that a push will follow. */
  async pullSparse(
    table: number | string,
    keys: Keys,
    options: PullOptions & { readonly training?: boolean } = {},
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
      } finally {
        free(distinct);
      }
    });
  }

  /** A gradient row for each key, as wide as a pulled one; for a geo table, a delta. A repeated key's rows are added up. */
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

  /** Sets rows of a geo table. */
  async setSparse(
    table: number | string,
    keys: Keys,
    values: Floats,
    options: PsCallOptions = {},
  ): Promise<void> {
    checkObject('options', options);
    await this.#writeRows('setSparse', this.#tables.ofKind(table, 'geo'), keys, values, options);
  }

  /** The rows of a geo table that have changed since this client id last asked. */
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

  /** Resolves once every trainer has reached it. `finished` lowers their number. */
  async barrier(kind: (typeof BARRIERS)[number] = 'send', options: PsCallOptions = {}): Promise<void> {
    const tableId = this.tables.findLast((table) => table.kind === 'barrier')?.id;
    if (tableId === undefined)
      throw new TensorwireError('NOT_FOUND', 'the layout has no barrier table', { field: 'tables' });
    const params = [String(BARRIERS.indexOf(checkChoice('kind', kind, BARRIERS)))];
    await this.#run(this.#toAll('barrier', tableId, params), options);
  }

  /** Has each server write its share under `path`, on its own file system. */
  save(path: string, options: StoreOptions = {}): Promise<void> {
    return this.#store('save', path, options);
  }

  load(path: string, options: StoreOptions = {}): Promise<void> {
    return this.#store('load', path, options);
  }

  /** Ages a sparse table's keys, and drops those that its accessor's thresholds say to. */
  async shrink(table: number | string, threshold = 0, options: PsCallOptions = {}): Promise<void> {
    const { id } = this.#tables.ofKind(table, 'sparse');
    await this.#run(this.#toAll('shrink', id, [String(checkInteger('threshold', threshold))]), options);
  }

  /** One table, or all. Paddle 2.6.2 reports success for a sparse table and keeps its keys, which is `UNSUPPORTED` here. */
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

  /** Over all servers, and then for each in the order of their ranks. */
  async statistics(
    table: number | string,
    options: PsCallOptions = {},
  ): Promise<TableStatistics & { readonly servers: readonly TableStatistics[] }> {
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
