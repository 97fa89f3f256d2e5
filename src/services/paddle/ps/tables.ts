// The layout of a parameter server's tables, which no command tells: it is typed in, or read from Paddle's configuration.
import { checkChoice, checkInteger, checkObject, checkText, invalid, isList } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import { suggestion } from '../../../core/suggest.js';
import { show } from '../../../core/text.js';
import { parsePrototxt, type TextMessage } from '../prototxt.js';

/** What every table of a parameter server has. */
interface TableBase {
  /** The table's `table_id` in the server's configuration. */
  readonly id: number;
  /** A name that the client's methods take in place of the id. */
  readonly name?: string;
}

/** A table that is one vector of floats, split among the servers. */
export interface DenseTable extends TableBase {
  /** Tells a dense table from the other kinds. */
  readonly kind: 'dense';
  /** The number of floats in the whole table, over all servers. */
  readonly size: number;
  /** The number of floats on one server, from its configuration. It is checked against the number of servers. */
  readonly share?: number;
}

/** A table with a row of floats for each key, such as an embedding. */
export interface SparseTable extends TableBase {
  /** Tells a sparse table from the other kinds. */
  readonly kind: 'sparse';
  /** The number of floats in a pulled row. With `CtrCommonAccessor`, the first two are show and click. */
  readonly width: number;
  /** The table's accessor class, which decides the layout of its rows. The default is `SparseAccessor`. */
  readonly accessor?: 'SparseAccessor' | 'CtrCommonAccessor';
  /** The table's `shard_num`, which decides the server of each key. The default is 1000. */
  readonly shardNum?: number;
}

/** A sparse table for GEO-SGD, to which trainers push deltas and from which they pull the rows that changed. */
export interface GeoTable extends TableBase {
  /** Tells a geo table from the other kinds. */
  readonly kind: 'geo';
  /** The number of floats in a row. */
  readonly width: number;
  /** How many trainers the server keeps updates for. A `clientId` must be below it. */
  readonly trainers: number;
}

/** A table whose rows the client cannot read or write. */
export interface OtherTable extends TableBase {
  /** `barrier` is the table that barriers use, and `other` is any unknown one, which can still be saved and loaded. */
  readonly kind: 'barrier' | 'other';
}

/** The layout of one table on a parameter server. Tell the kinds apart by `kind`. */
export type PsTable = DenseTable | SparseTable | GeoTable | OtherTable;

const MAX_WIDTH = 2 ** 20;

/** Paddle gives each server this many floats of a dense table, even where fewer would do. */
export const denseBlock = ({ size }: DenseTable, servers: number): number => Math.floor(size / servers) + 1;

function checkTable(table: PsTable, servers: number): void {
  checkObject('a table', table);
  const field = (name: string): string => `the ${name} of table ${table.id}`;
  checkInteger("a table's id", table.id, 0, 2 ** 32 - 2);
  checkChoice(field('kind'), table.kind, ['dense', 'sparse', 'geo', 'barrier', 'other']);
  if (table.kind === 'sparse') {
    checkChoice(field('accessor'), table.accessor ?? 'SparseAccessor', [
      'SparseAccessor',
      'CtrCommonAccessor',
    ]);
    checkInteger(field('width'), table.width, table.accessor === 'CtrCommonAccessor' ? 3 : 1, MAX_WIDTH);
    checkInteger(field('shardNum'), table.shardNum ?? 1000, 1, 2 ** 26);
  } else if (table.kind === 'geo') {
    checkInteger(field('width'), table.width, 1, MAX_WIDTH);
    checkInteger(field('trainers'), table.trainers, 1);
  } else if (table.kind === 'dense') {
    const { share, size } = table;
    checkInteger(field('size'), size, 1, 2 ** 32 - 2);
    const block = denseBlock(table, servers);
    const shares = Array.from({ length: servers }, (_, rank) =>
      Math.max(0, Math.min(block, size - rank * block)),
    );
    // The server would write past its buffer for a client that has the number of servers wrong.
    if (share !== undefined && !shares.includes(share) && share !== block) {
      throw invalid(
        'addresses.length',
        servers,
        `that many would split table ${table.id} into ${show(shares)}, but its configuration has a share of ${share}`,
      );
    }
  }
}

function tableIn(param: TextMessage): PsTable {
  const [accessor, common] = [param.messages('accessor').at(-1), param.messages('common').at(-1)];
  const name = common?.text('table_name', '');
  const base = { id: param.integer('table_id', 0), ...(name && { name }) };
  const tableClass = param.text('table_class');
  if (tableClass === 'BarrierTable') return { ...base, kind: 'barrier' };
  if (accessor === undefined) return { ...base, kind: 'other' };
  const accessorClass = accessor.text('accessor_class');
  // The defaults are those of Paddle's schema.
  const extra = accessor.integer('embedx_dim', 8);
  if (tableClass.includes('Dense')) {
    const share = common?.integers('dims')[common.texts('params').indexOf('Param')];
    return {
      ...base,
      kind: 'dense',
      size: accessor.integer('fea_dim', 11),
      ...(share !== undefined && { share }),
    };
  }
  if (tableClass.includes('Geo'))
    return { ...base, kind: 'geo', width: extra, trainers: common?.integer('trainer_num', 1) ?? 1 };
  if (
    !tableClass.includes('Sparse') ||
    (accessorClass !== 'SparseAccessor' && accessorClass !== 'CtrCommonAccessor')
  )
    return { ...base, kind: 'other' };
  const width = extra + (accessorClass === 'SparseAccessor' ? 1 : 3);
  return {
    ...base,
    kind: 'sparse',
    width,
    accessor: accessorClass,
    shardNum: param.integer('shard_num', 1000),
  };
}

/** Reads the tables from a server's text configuration, or from a log that holds it. With none it throws `BAD_FILE`. */
export function parsePsConfig(text: string): PsTable[] {
  const start = /^[^#\r\n]*?\b(downpour_server_param\s*(?::\s*)?[{<])/dm.exec(checkText('config', text))
    ?.indices?.[1]?.[0];
  const root = start === undefined ? undefined : parsePrototxt(text, start);
  const tables = root?.messages('downpour_server_param')[0]?.messages('downpour_table_param').map(tableIn);
  if (tables?.length) return tables;
  throw new TensorwireError(
    'BAD_FILE',
    'the configuration has no downpour_server_param with a downpour_table_param',
    { field: 'config' },
  );
}

/** A cluster's tables, checked, by id or by name. */
export class Tables {
  readonly all: readonly PsTable[];
  readonly servers: number;

  constructor(layout: string | readonly PsTable[], servers: number) {
    if (typeof layout !== 'string' && !isList(layout))
      throw invalid(
        'tables',
        layout,
        "it must be an array of tables, or the text of a server's configuration",
      );
    this.servers = servers;
    this.all = Object.freeze(
      (typeof layout === 'string' ? parsePsConfig(layout) : layout).map((table) =>
        Object.freeze({ ...table }),
      ),
    );
    for (const table of this.all) checkTable(table, servers);
    const twice = this.all.find((table) => this.find(table.id) !== table);
    if (twice) throw invalid("a table's id", twice.id, 'it comes twice');
  }

  find(table: number | string): PsTable {
    const [found, another] = this.all.filter(({ id, name }) => id === table || name === table);
    if (found && (typeof table === 'number' || !another)) return found;
    const known = this.all.flatMap(({ id, name }) => (name ? [String(id), name] : [String(id)]));
    const text = `there is ${found ? 'more than one' : 'no'} table ${show(table)}; ${typeof table === 'string' ? suggestion(table, known) : `there are ${known.join(', ')}`}`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'table', value: table });
  }

  /** A command for another kind of table can crash the server. */
  ofKind<Kind extends PsTable['kind']>(
    table: number | string,
    ...kinds: Kind[]
  ): Extract<PsTable, { kind: Kind }> {
    const found = this.find(table);
    if ((kinds as string[]).includes(found.kind)) return found as Extract<PsTable, { kind: Kind }>;
    throw invalid('table', table, `it is ${found.kind}, and this needs one that is ${kinds.join(' or ')}`);
  }
}
