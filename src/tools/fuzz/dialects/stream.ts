// Conversations: a call that offers streams, and then frames on them.
import { HEADER_SIZE, STREAM_MAGIC } from '../../../protocol/baidu-std/wire/frame-head.js';
import type { Message } from '../../../schema/plan.js';
import { frameOf } from '../assemble.js';
import type { Ending, Step } from '../case.js';
import type { Choices } from '../choices.js';
import { bodySizeOverCeiling, metaSizeOverBody } from '../mutations/frames.js';
import { treeEditsFor } from '../mutations/protobuf.js';
import { family, mutatorsOf, scramble, type Mutator, type Stages } from '../mutator.js';
import { treeOf, varint, type Branch } from '../proto-tree.js';
import { streamMetaPlan } from '../schemas.js';
import { EDGES } from '../values.js';

const [UNKNOWN, RST, CLOSE, DATA, FEEDBACK] = [0, 1, 2, 3, 4];

/** Stands for the server's id of the first stream, until its reply has told that. */
const PLACEHOLDER = 1;
/** Far from the ids that a server counts up, and from those that brpc makes of a slot and a version. */
const NOBODYS_ID = 0x7ffffff07ffffff1n;

/** The frame with the server's own id for the placeholder, which is the first byte of value in its meta. */
export function addressed(frame: Uint8Array, id: bigint): Buffer {
  const [at, idBytes] = [HEADER_SIZE + 1, varint(id)];
  const result = Buffer.concat([frame.subarray(0, at), idBytes, frame.subarray(at + 1)]);
  for (const sizeAt of [4, 8]) result.writeUInt32BE(result.readUInt32BE(sizeAt) + idBytes.length - 1, sizeAt);
  return result;
}

/** The client's side of a conversation, as it is written. */
class Conversation {
  readonly steps: Step[];
  readonly choices: Choices;
  readonly #ids: readonly bigint[];

  constructor(opening: Uint8Array, ids: readonly bigint[], choices: Choices) {
    this.steps = [{ bytes: opening }];
    this.#ids = ids;
    this.choices = choices;
  }

  /** `edit` gets the meta but for the stream's id, which has to stay first. */
  frame(
    stream: number,
    fields: Message,
    data: Uint8Array = new Uint8Array(0),
    edit?: (meta: Branch) => void,
  ): Buffer {
    const plan = streamMetaPlan();
    const nodes = treeOf(plan, { source_stream_id: this.#ids[stream], ...fields });
    edit?.({ plan, nodes });
    return frameOf(STREAM_MAGIC, [...treeOf(plan, { stream_id: PLACEHOLDER + stream }), ...nodes], data);
  }

  send(stream: number, ...rest: [Message, Uint8Array?, ((meta: Branch) => void)?]): this {
    this.steps.push({ bytes: this.frame(stream, ...rest), stream });
    return this;
  }

  /** Bytes that get no id put into them. */
  sendRaw(bytes: Uint8Array): this {
    this.steps.push({ bytes });
    return this;
  }

  /** Some whole messages, each in up to three frames. None is empty, which brpc 1.17.0 cannot send. */
  sendMessages(): this {
    const { choices } = this;
    for (let messages = choices.below(4); messages > 0; messages--) {
      const stream = choices.below(this.#ids.length);
      for (let left = choices.below(3); left >= 0; left--)
        this.send(
          stream,
          { frame_type: DATA, has_continuation: left > 0 },
          choices.bytes(choices.between(1, 48)),
        );
    }
    return this;
  }

  closeAll(): this {
    for (const stream of this.#ids.keys()) this.send(stream, { frame_type: CLOSE });
    return this;
  }
}

/** After some valid messages comes `then`. */
function conversing(
  then: (client: Conversation, choices: Choices) => unknown,
  ending: Ending = 'stream',
  extra = 0,
): Stages {
  return {
    parts({ meta }, choices) {
      const first = choices.pick([1n, 0n, 2n ** 32n + 2n, 2n ** 62n]);
      meta.stream_settings = {
        stream_id: first,
        need_feedback: choices.oneIn(2),
        writable: true,
        extra_stream_ids: Array.from({ length: extra }, (_, index) => first + BigInt(index + 1)),
      };
    },
    steps(opening, { meta }, choices) {
      const offer = meta.stream_settings as { stream_id: bigint; extra_stream_ids: bigint[] };
      const ids = [offer.stream_id, ...offer.extra_stream_ids];
      const client = new Conversation(opening, ids, choices).sendMessages();
      then(client, choices);
      return client.steps;
    },
    ending,
  };
}

const SOME_DATA = Buffer.from('data');
const DATA_FRAME = { frame_type: DATA };

const dataFrame = (ids: Message): Buffer =>
  frameOf(STREAM_MAGIC, treeOf(streamMetaPlan(), { ...ids, ...DATA_FRAME }), SOME_DATA);

const inState = mutatorsOf('stream', 'server');
const inFrame = mutatorsOf('stream', 'frame');
const inMeta = mutatorsOf('stream-meta', 'frame');

export const VALID_CONVERSATION = conversing((client) => client.closeAll());

/** brpc drops a stream frame whose meta it cannot read, and says nothing, so none of these has to be refused. */
function metaMutators(): Mutator[] {
  // These need fields that a data frame lacks, or change the id.
  const unsuited = ['nested-in-pieces', 'required-missing'];
  return treeEditsFor(streamMetaPlan())
    .filter(({ name }) => !unsuited.includes(name))
    .map(({ name, verdict, description, edit }) =>
      inMeta(
        name,
        verdict === 'accept' ? verdict : 'either',
        description,
        conversing((client, choices) =>
          client
            .send(0, DATA_FRAME, SOME_DATA, (meta) => {
              edit(meta, choices);
            })
            .closeAll(),
        ),
      ),
    );
}

export function streamMutators(): Mutator[] {
  const state = family(inState, (then: Parameters<typeof conversing>[0]) => conversing(then));
  const broken = (spoil: (frame: Buffer, choices: Choices) => Uint8Array, ending?: Ending): Stages =>
    conversing(
      (client, choices) => client.sendRaw(spoil(client.frame(0, DATA_FRAME, SOME_DATA), choices)),
      ending,
    );
  return [
    inState(
      'extra-streams',
      'either',
      'a call that offers three streams, where a method may take one',
      conversing((client) => client.closeAll(), 'stream', 2),
    ),
    state('left-open', 'accept', 'a stream that is never closed', () => undefined),
    state('reset', 'accept', 'a stream that the client resets', (client) =>
      client.send(0, { frame_type: RST, source_stream_id: undefined }),
    ),
    state('type-unknown', 'accept', 'a frame of type UNKNOWN, which is to be ignored', (client) =>
      client.send(0, { frame_type: UNKNOWN }).closeAll(),
    ),
    state('id-unknown', 'refuse', 'data for a stream that was never opened, which is to be reset', (client) =>
      client.sendRaw(dataFrame({ stream_id: NOBODYS_ID, source_stream_id: 77 })),
    ),
    state('type-undefined', 'either', 'a frame type that brpc does not define', (client, choices) =>
      client.send(0, { frame_type: choices.pick([5, -1]) }, SOME_DATA),
    ),
    state('message-empty', 'either', 'a message of no bytes', (client) =>
      client.send(0, DATA_FRAME).closeAll(),
    ),
    state('closed-inside-message', 'either', 'a close before the last part of a message', (client) =>
      client.send(0, { ...DATA_FRAME, has_continuation: true }, SOME_DATA).closeAll(),
    ),
    state('data-after-close', 'either', 'data on a stream that is closed', (client) =>
      client.closeAll().send(0, DATA_FRAME, SOME_DATA),
    ),
    state('closed-twice', 'either', 'a second close', (client) => client.closeAll().closeAll()),
    state('feedback-impossible', 'either', 'feedback for bytes that were never sent', (client, choices) =>
      client.send(0, { frame_type: FEEDBACK, feedback: { consumed_size: choices.pick(EDGES.slice(2)) } }),
    ),
    state('feedback-absent', 'either', 'a feedback frame with no count', (client) =>
      client.send(0, { frame_type: FEEDBACK }),
    ),
    state('feedback-with-data', 'either', 'a feedback frame that has data', (client) =>
      client.send(0, { frame_type: FEEDBACK, feedback: { consumed_size: 0 } }, SOME_DATA),
    ),
    inFrame(
      'id-absent',
      'either',
      'a frame that names no stream',
      conversing((client) => client.sendRaw(dataFrame({}))),
    ),
    inFrame(
      'meta-size-over-body',
      'either',
      'a meta size over the body size, for which brpc drops the frame',
      broken(metaSizeOverBody),
    ),
    inFrame(
      'body-size-over-ceiling',
      'refuse',
      'a body size that no signed 32-bit integer holds',
      broken(bodySizeOverCeiling),
    ),
    inFrame(
      'cut',
      'refuse',
      'bytes that end inside a stream frame',
      broken((frame, choices) => frame.subarray(0, choices.between(1, frame.length - 1)), 'stream-cut'),
    ),
    inFrame(
      'scrambled',
      'either',
      'random changes to a stream frame, with nothing repaired',
      broken(scramble, 'stream-cut'),
    ),
    ...metaMutators(),
  ];
}
