import type { DType } from '../../core/tensor/dtype.js';
import type { Lod } from '../../core/tensor/lod.js';
import type { Shape } from '../../core/tensor/shape.js';
import type { Protocol } from '../../protocol/protocols.js';

/** The names of the kinds of service that the fuzzer can call. */
export const DIALECTS = [
  'fluid',
  'send-and-recv',
  'ps',
  'serving',
  'proto',
  'stream',
  'inference',
  'store',
] as const;
/** The kind of service that cases are made for. `proto` is any method of your own schema. */
export type FuzzDialect = (typeof DIALECTS)[number];

/** The values that a `Verdict` can have. */
export const VERDICTS = ['accept', 'refuse', 'either'] as const;
/** What a correct peer does with a case. `either` is for what the format leaves open, where both answers are right. */
export type Verdict = (typeof VERDICTS)[number];

/** The values that a `FuzzLayer` can have. */
export const LAYERS = ['frame', 'message', 'tensor', 'input', 'server'] as const;
/** What it takes to judge a case: a frame parser, a protobuf parser, a tensor decoder, a handler or a whole server. */
export type FuzzLayer = (typeof LAYERS)[number];

/** A kind of fuzz case: one way of changing a valid call. */
export interface Mutation {
  /** The kind's name, such as `tensor/dims-negative`, which the options `only` and `skip` take. */
  readonly name: string;
  /** The part of a peer that can judge such a case. */
  readonly layer: FuzzLayer;
  /** Whether a correct peer must accept such a case, must refuse it, or may do either. */
  readonly verdict: Verdict;
  /** A phrase that says what is special about such a case. */
  readonly description: string;
}

/** A tensor that a correct decoder finds in a case. It is plain data, with nothing to dispose of. */
export interface ExpectedTensor {
  /** The tensor's name in the call. */
  readonly name: string;
  /** The type of the elements. */
  readonly dtype: DType;
  /** The size of each dimension, outermost first. */
  readonly shape: Shape;
  /** The offsets that divide the rows into sequences. It is empty if there are none. */
  readonly lod: Lod;
  /** The elements, as little-endian bytes. */
  readonly bytes: Uint8Array;
  /** For selected rows, the table's row id for each row. */
  readonly rows?: readonly bigint[] | undefined;
  /** For selected rows, the number of rows in the whole table. */
  readonly height?: bigint | undefined;
}

/** One write to a server. */
export interface Step {
  readonly bytes: Uint8Array;
  /** For a stream frame: which of the server's ids belongs in it, once its reply has told them. */
  readonly stream?: number | undefined;
  /** Over HTTP and gRPC, where the bytes are a body: where it is posted, and any headers of its own. */
  readonly path?: string | undefined;
  readonly headers?: Readonly<Record<string, string>> | undefined;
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
  /** A valid call, whose answer shows that the server still works. */
  readonly probe: Step;
  /** The examples, which a server is given in order when it has started. If there are any, the probe is one of them. */
  readonly setup: readonly Step[];
  /** Valid calls that give the case its state, and that take it away again. */
  readonly before: readonly Step[];
  readonly after: readonly Step[];
  /** How often the case is played before the probe. */
  readonly times: number;
}

/** One way in which a case differs from its example. */
export interface Change {
  /** The same for like changes, such as any negative value in one field. */
  readonly key: string;
  /** Coarser: the same for all changes to shapes, say, or to one field. */
  readonly aspect: string;
  readonly text: string;
}

/** What came of a case, for the generator to learn from. */
export interface Heard {
  readonly outcome: string;
  readonly detail: string;
  readonly milliseconds: number;
  readonly replyBytes: number;
}

/** One input for a target: a call that may have been changed, and what a correct peer does with it. */
export interface FuzzCase extends Mutation {
  /** The kind of service that the case is for. */
  readonly dialect: FuzzDialect;
  /** The protocol that the case is sent in. */
  readonly protocol: Protocol;
  /** The method that is called, as `package.Service.Method`. It is empty in a failure that was saved in version 1. */
  readonly method: string;
  /** All the bytes that a client writes. Over HTTP and gRPC, they are only the body. */
  readonly bytes: Uint8Array;
  /** The call's message as a decoder gets it, with no frame around it and no compression. */
  readonly message: Uint8Array;
  /** The call's attachment as a decoder gets it, with no frame around it. */
  readonly attachment: Uint8Array;
  /** The tensors that a correct decoder finds. It is empty unless the verdict is `accept`. */
  readonly tensors: readonly ExpectedTensor[];
  /** @internal */
  readonly script: Script;
  /** @internal Undefined if it has no example, or cannot be read. */
  readonly changes: () => readonly Change[] | undefined;
  /** @internal Cases that are nearer to its example. */
  readonly simpler?: (() => Iterable<FuzzCase>) | undefined;
  /** @internal */
  readonly learn?: ((heard: Heard) => void) | undefined;
}
