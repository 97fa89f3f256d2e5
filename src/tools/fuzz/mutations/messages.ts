// The protobuf edits, aimed at a frame's meta and at its message.
import type { Plan } from '../../../schema/plan.js';
import { mutatorsOf, scramble, type Mutator, type Stages } from '../mutator.js';
import { rpcMetaPlan } from '../schemas.js';
import { treeEditsFor } from './protobuf.js';

const meta = mutatorsOf('meta', 'frame');
const message = mutatorsOf('message', 'message');
const json = mutatorsOf('json', 'server');

/** The meta's only list of numbers offers more streams, so a plain call has none to write differently. */
const NOT_FOR_META = ['packing-swapped', 'packed-in-pieces'];

export function metaMutators(): Mutator[] {
  return treeEditsFor(rpcMetaPlan())
    .filter(({ name }) => !NOT_FOR_META.includes(name))
    .map(({ name, verdict, description, blind, edit }) =>
      meta(name, verdict, description, {
        meta: edit,
        blind,
        ending: verdict === 'accept' ? 'reply' : 'maybe-reply',
      }),
    );
}

/** A `{` is also a protobuf group with no end, so a server that knows no content types refuses these too. */
function asJson(text: string): Stages {
  return {
    message: () => Buffer.from(text),
    fields: (_, choices) => ({ content_type: choices.between(1, 2) }),
  };
}

export function messageMutators(plan: Plan): Mutator[] {
  return [
    ...treeEditsFor(plan).map(({ name, verdict, description, blind, edit }) =>
      message(name, verdict, description, {
        editCall: (call, choices) => {
          edit(call.message, choices);
        },
        blind,
      }),
    ),
    message('scrambled', 'either', 'random changes to the message, with the frame repaired', {
      message: scramble,
      blind: true,
    }),
    message('attachment-scrambled', 'either', 'random changes to the attachment, with the frame repaired', {
      editCall: (call, choices) => void (call.attachment = scramble(call.attachment, choices)),
    }),
    json('cut', 'refuse', 'a JSON message that ends early', asJson('{"x":')),
    json(
      'nested-deep',
      'refuse',
      'a JSON message that opens 20,000 arrays',
      asJson(`{"x":${'['.repeat(20_000)}`),
    ),
  ];
}
