import { HEAP_COST } from './payload/meter.js';

/** With more properties than this, V8 keeps an object as a hash table. */
const MAX_FAST = 19;
const COST = { slot: 8, tableSlot: 80, accessor: 32, shape: 64, shapeSlot: 96 };
/** The shapes of this many objects are too few to count. */
const UNCOUNTED = 64;
/** Unknown to a peer, which could otherwise choose shapes that collide. */
const MULTIPLIER = (Math.random() * 2 ** 31) | 1;

/** The heap that one message's objects take. Each new set of properties costs a hidden class too. */
export class ObjectCosts {
  #objects = 0;
  #shapes: Set<number> | undefined;

  /** The hash of a shape with one more property. */
  static extend(shape: number, property: number): number {
    const mixed = Math.imul(shape + property, MULTIPLIER);
    return mixed ^ (mixed >>> 15);
  }

  /** `accessors` are among the properties. */
  of(properties: number, accessors: number, shape: number): number {
    const table = properties > MAX_FAST || accessors > 0;
    const slots = table
      ? COST.tableSlot * (properties + 1) + COST.accessor * accessors
      : properties > 4
        ? COST.slot * properties
        : 0;
    if (++this.#objects <= UNCOUNTED || (this.#shapes ??= new Set()).has(shape))
      return HEAP_COST.object + slots;
    this.#shapes.add(shape);
    return (
      HEAP_COST.object +
      slots +
      COST.shape +
      COST.shapeSlot * Math.min(properties, MAX_FAST) +
      HEAP_COST.entry
    );
  }
}
