import { checkInteger } from '../../core/checks.js';
import { MAX_LOD_OFFSETS } from '../../core/tensor/lod.js';
import { MAX_RANK } from '../../core/tensor/shape.js';

/** Limits on what one message may describe. They can only be lowered from their defaults. */
export interface MessageLimits {
  /** The most dimensions that a tensor may have. The default and maximum is 64. */
  readonly maxRank?: number;
  /** The most LoD offsets over all of a message's tensors. The default and maximum is 4,194,304. */
  readonly maxLodOffsets?: number;
  /** The most tensors in one message. The default and maximum is 65,536. */
  readonly maxTensors?: number;
  /** The deepest that protobuf messages may nest. The default and maximum is 100. */
  readonly maxNesting?: number;
}

export const MESSAGE_LIMITS: Required<MessageLimits> = {
  maxRank: MAX_RANK,
  maxLodOffsets: MAX_LOD_OFFSETS,
  maxTensors: 65536,
  maxNesting: 100,
};

export function checkMessageLimits(given: MessageLimits): Required<MessageLimits> {
  const { maxRank, maxLodOffsets, maxTensors, maxNesting } = given;
  if ((maxRank ?? maxLodOffsets ?? maxTensors ?? maxNesting) === undefined) return MESSAGE_LIMITS;
  const check = (name: keyof MessageLimits): number =>
    checkInteger(name, given[name] ?? MESSAGE_LIMITS[name], 0, MESSAGE_LIMITS[name]);
  return {
    maxRank: check('maxRank'),
    maxLodOffsets: check('maxLodOffsets'),
    maxTensors: check('maxTensors'),
    maxNesting: check('maxNesting'),
  };
}
