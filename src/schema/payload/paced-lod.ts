// A received LoD, which can have millions of offsets.
import type { ErrorCode } from '../../core/errors.js';
import type { ProtoReader } from '../../core/protobuf/reader.js';
import { checkLodSize, checkOffset, NO_LOD, offsetCount, type Lod } from '../../core/tensor/lod.js';
import { HEAP_COST, type Meter, type Paced } from './meter.js';
import { eachVarint, skipField } from './paced-fields.js';

/** A list that keeps its numbers boxed from the start. Freezing any other boxes all of them at once. */
export function newLevel(): number[] {
  const level: unknown[] = [undefined];
  level.pop();
  return level as number[];
}

export function pushOffset(level: number[], offset: unknown, meter: Meter): void {
  meter.holdMember('list', level.length);
  if (typeof offset !== 'number' || (offset | 0) !== offset) meter.holdObjects(HEAP_COST.boxed);
  // `sealLod` refuses one that is no number.
  level.push(offset as number);
}

/** Reads a message whose field 1 has one level's offsets, and adds that level. */
export function* readLodLevel(reader: ProtoReader, meter: Meter, lod: number[][]): Paced {
  const earlier = offsetCount(lod);
  const level = newLevel();
  meter.holdMember('list', lod.length);
  checkLodSize(lod.push(level), earlier);
  const readOffset = (): void => {
    checkLodSize(lod.length, earlier + level.length + 1);
    pushOffset(level, reader.safeInteger('lod'), meter);
  };
  const outer = reader.enter();
  while (reader.more) {
    yield* reader.field() === 1 ? eachVarint(reader, meter, readOffset) : skipField(reader, meter);
    if (meter.due()) yield;
  }
  reader.leave(outer);
}

/** As `checkLod`, for levels from `newLevel`. It freezes them, and makes no copy. */
export function* sealLod(lod: Lod, code: ErrorCode, meter: Meter): Paced<Lod> {
  if (lod.length === 0) return NO_LOD;
  for (const [level, offsets] of lod.entries()) {
    for (let [index, least] = [0, 0]; index < offsets.length; index++) {
      least = checkOffset(offsets[index], least, level, index, code);
      if (meter.due()) yield;
    }
    Object.freeze(offsets);
  }
  return Object.freeze(lod);
}
