import type { DType } from '../../core/tensor/dtype.js';
import type { Lod } from '../../core/tensor/lod.js';
import type { Shape } from '../../core/tensor/shape.js';

export const DIALECTS = ['fluid', 'send-and-recv', 'ps', 'serving', 'proto', 'stream'] as const;
export type FuzzDialect = (typeof DIALECTS)[number];

export const VERDICTS = ['accept', 'refuse', 'either'] as const;
/** What a correct peer does. `either` is for what the format leaves open: only a crash or a hang is then wrong. */
export type Verdict = (typeof VERDICTS)[number];

export const LAYERS = ['frame', 'message', 'tensor', 'server'] as const;
/** Who can judge a case: a frame parser, a protobuf parser, the dialect's decoder, or only a server. */
export type FuzzLayer = (typeof LAYERS)[number];

/** A kind of case. */
export interface Mutation {
  /** As in `tensor/dims-negative`. */
  readonly name: string;
  readonly layer: FuzzLayer;
  readonly verdict: Verdict;
  /** What is special about it, as a phrase. */
  readonly description: string;
}

/** A tensor as plain data, with nothing to dispose of. */
export interface ExpectedTensor {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: Shape;
  readonly lod: Lod;
  readonly bytes: Uint8Array;
  /** These two are for selected rows. */
  readonly rows?: readonly bigint[] | undefined;
  readonly height?: bigint | undefined;
}

/** One write to a server. */
export interface Step {
  readonly bytes: Uint8Array;
  /** For a stream frame: which of the server's ids belongs in it, once its reply has told them. */
  readonly stream?: number | undefined;
}

export const ENDINGS = ['reply', 'maybe-reply', 'cut', 'stream', 'stream-cut'] as const;
/**
 * What follows the last write. `reply`: the server owes one. `maybe-reply`: it may also drop the frame. `cut`: a frame may
 * be unfinished, so our side is closed. `stream`: the first step is owed a reply, and the rest are stream frames.
 * `stream-cut`: both of the last two.
 */
export type Ending = (typeof ENDINGS)[number];

/** How a case is played to a server. */
export interface Script {
  readonly steps: readonly Step[];
  readonly ending: Ending;
  readonly correlationId: bigint;
  /** A small valid call, whose answer shows that the server still works. */
  readonly probe: Uint8Array;
}

export interface FuzzCase extends Mutation {
  readonly dialect: FuzzDialect;
  /** All that a client writes. */
  readonly bytes: Uint8Array;
  /** The call's two parts, as a decoder gets them: with no frame around them and no compression. */
  readonly message: Uint8Array;
  readonly attachment: Uint8Array;
  /** If the verdict is `accept`, the tensors that a correct decoder finds. Otherwise none. */
  readonly tensors: readonly ExpectedTensor[];
  /** @internal */
  readonly script: Script;
}
