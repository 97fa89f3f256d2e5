// Which server has which rows of which parameter, as Paddle's transpiler decides it.
import { checkInteger, checkObject, checkText, invalid, isList } from '../../../core/checks.js';
import { fieldError } from '../../../core/errors.js';
import { byteLengthOf, type Shape } from '../../../core/tensor/shape.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import { byCodePoint, show } from '../../../core/text.js';

/** A run of a variable's rows on one server. If a variable has several, they are named `NAME.block0` and so on. */
export interface Block {
  /** The index of the server that holds the block, in the list of servers. */
  readonly server: number;
  /** The number of rows in the block, which start where the previous block's end. */
  readonly rows: number;
}

/** The blocks of each parameter, by its name. Its gradient, `NAME@GRAD`, has the same blocks. */
export type Placement = Readonly<Record<string, readonly Block[]>>;

/** Says how parameters are cut into blocks. */
export interface PlaceOptions {
  /** The number of elements below which blocks are not cut. The default is 8192; `Infinity` keeps each variable whole. */
  readonly minBlockSize?: number;
}

export interface NamedBlock extends Block {
  readonly name: string;
  /** Its first row. */
  readonly start: number;
}

export const GRADIENT = '@GRAD';

const parameterOf = (name: string): string =>
  checkText('name', name).endsWith(GRADIENT) ? name.slice(0, -GRADIENT.length) : name;

function rowsPerBlock(shape: Shape, servers: number, minBlockSize: number): number[] {
  const elements = byteLengthOf('uint8', shape, 'INVALID_ARGUMENT');
  const [height = 1] = shape;
  if (elements === 0) return [height];
  const count = Math.min(servers, Math.max(1, Math.floor(elements / minBlockSize)));
  const rows = Math.ceil(Math.ceil(elements / count) / (elements / height));
  return Array.from({ length: Math.ceil(height / rows) }, (_, index) =>
    Math.min(rows, height - index * rows),
  );
}

/** Assigns blocks to servers round-robin, with one cursor over all variables. */
export class BlockAssigner {
  readonly #blocks = new Map<string, readonly Block[]>();
  readonly #servers: number;
  readonly #minBlockSize: number;
  #cursor = 0;

  constructor(servers: number, { minBlockSize = 8192 }: PlaceOptions, given: Placement = {}) {
    this.#servers = checkInteger('servers', servers, 1);
    this.#minBlockSize =
      minBlockSize === Infinity ? minBlockSize : checkInteger('minBlockSize', minBlockSize, 1);
    checkObject('placement', given);
    for (const [name, blocks] of Object.entries(given)) {
      const field = `placement[${show(name)}]`;
      if (!isList(blocks) || blocks.length === 0)
        throw invalid(field, blocks, 'it must be an array of { server, rows }');
      const checked = blocks.map(({ server, rows }) => ({
        server: checkInteger(`${field}.server`, server, 0, servers - 1),
        rows: checkInteger(`${field}.rows`, rows),
      }));
      this.#blocks.set(name, checked);
      this.#cursor += checked.length;
    }
  }

  get placement(): Placement {
    return Object.fromEntries(this.#blocks);
  }

  /** Places those that are new, in the transpiler's order: by parameter name, as Python sorts. No block ever moves. */
  place(shapes: readonly (readonly [name: string, shape: Shape])[]): void {
    const fresh = shapes
      .filter(([name]) => this.#find(name) === undefined)
      .map(([name, shape]) => ({
        parameter: parameterOf(name),
        heights: rowsPerBlock(shape, this.#servers, this.#minBlockSize),
      }))
      .sort((a, b) => byCodePoint(a.parameter, b.parameter));
    for (const { parameter, heights } of fresh) {
      if (this.#blocks.has(parameter)) continue;
      this.#blocks.set(
        parameter,
        heights.map((rows) => ({ server: this.#cursor++ % this.#servers, rows })),
      );
    }
  }

  /** The blocks of a placed parameter or of its gradient. `shape` is checked against them. */
  blocksOf(name: string, shape?: Shape): NamedBlock[] {
    const blocks = this.#find(name);
    if (blocks === undefined) throw invalid('name', name, 'it has no placement yet');
    let height = 0;
    const named = blocks.map((block, index, all) => ({
      ...block,
      name: all.length > 1 ? `${name}.block${index}` : name,
      start: (height += block.rows) - block.rows,
    }));
    if (shape === undefined || (shape[0] ?? 1) === height) return named;
    throw fieldError(
      'MISMATCH',
      `the height of ${show(name)}`,
      shape[0],
      `its placement has ${height} rows`,
      height,
    );
  }

  #find(name: string): readonly Block[] | undefined {
    return this.#blocks.get(name) ?? this.#blocks.get(parameterOf(name));
  }
}

/** Values by name, in an object or a Map. */
type ByName<T> = Readonly<Record<string, T>> | ReadonlyMap<string, T>;

function entriesOf<T>(field: string, named: ByName<T>): [string, T][] {
  checkObject(field, named);
  return Symbol.iterator in named ? [...named] : Object.entries(named);
}

/**
 * Cuts parameters into blocks of rows, and deals those out over a number of servers as Paddle's transpiler does. Give
 * the parameters or just their shapes, in any order.
 */
export function placeVariables(
  variables: ByName<Shape | TensorLike>,
  servers: number,
  options: PlaceOptions = {},
): Placement {
  checkObject('options', options);
  const assigner = new BlockAssigner(servers, options);
  assigner.place(
    entriesOf('variables', variables).map(([name, value]) => [
      name,
      isList(value) ? (value as Shape) : Tensor.from(value as TensorLike).shape,
    ]),
  );
  return assigner.placement;
}

/** A tensor that shares those rows' memory. */
export function rowsOf(tensor: Tensor, { name, start, rows }: NamedBlock): Tensor {
  const { shape, lod } = tensor;
  const [height = 1] = shape;
  if (rows === height) return tensor;
  if (lod.length > 0)
    throw fieldError(
      'UNSUPPORTED',
      `the LoD of ${show(name)}`,
      lod,
      'a tensor with one cannot be split; place it in one block',
    );
  return tensor.sliceRows(start, rows);
}

/** Returns one server's blocks by name, for a `FluidServer`'s `parameters`. They share the parameters' memory. */
export function shardOf(
  placement: Placement,
  server: number,
  parameters: ByName<TensorLike>,
): Map<string, Tensor> {
  const assigner = new BlockAssigner(Number.MAX_SAFE_INTEGER, {}, placement);
  const shard = new Map<string, Tensor>();
  for (const [name, value] of entriesOf('parameters', parameters)) {
    const tensor = Tensor.from(value);
    for (const block of assigner.blocksOf(name, tensor.shape))
      if (block.server === server) shard.set(block.name, rowsOf(tensor, block));
  }
  return shard;
}

/** A block with where in a list its rows are named, and those ids counted from its first row. */
export interface BlockIds extends NamedBlock {
  readonly indexes: number[];
  readonly ids: BigInt64Array;
}

export function splitIds(ids: BigInt64Array, blocks: readonly NamedBlock[]): BlockIds[] {
  const height = blocks.reduce((sum, { rows }) => sum + rows, 0);
  const parts = blocks.map((block) => ({ ...block, indexes: [] as number[] }));
  for (const [index, id] of ids.entries()) {
    const owner = parts.find(({ start, rows }) => id >= start && id < start + rows);
    if (owner === undefined)
      throw invalid(`ids[${index}]`, id, `it must be 0 or more and below the height, ${height}`, height);
    owner.indexes.push(index);
  }
  return parts.map((part) => ({
    ...part,
    ids: BigInt64Array.from(part.indexes, (index) => (ids[index] ?? 0n) - BigInt(part.start)),
  }));
}
