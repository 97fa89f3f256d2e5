// Paddle 2.x's MultiVariableMessage.
import { SEND_AND_RECV } from '../../../services/paddle/services.js';
import type { ExpectedTensor } from '../case.js';
import type { Choices } from '../choices.js';
import { attachmentMutators, flawMutators, tensorMutator, VARIABLE_FLAWS } from '../mutations/tensors.js';
import { family, newCall, type Call, type Dialect } from '../mutator.js';
import { ourPlan } from '../schemas.js';
import { randomTensor, rowBytesOf, solidTensor, type Draft } from '../tensors.js';
import { randomName } from '../values.js';
import { sized, variableMessage, VARIABLES } from './variable.js';

/** Paddle's server routes by this tensor, and every call must have it. */
const MICROBATCH: ExpectedTensor = {
  name: 'microbatch_id',
  dtype: 'float32',
  shape: [1],
  lod: [],
  bytes: new Uint8Array(4),
};

const namesOf = (drafts: readonly Draft[]): string[] => drafts.map(({ name }) => name);

function others(choices: Choices): ExpectedTensor[] {
  return [
    MICROBATCH,
    ...choices.list(0, 2, (index) => randomTensor(VARIABLES, choices, `${randomName(choices)}.${index}`)),
  ];
}

export function sendAndRecvDialect(messageName: string): Dialect {
  const plan = ourPlan('paddle.distributed.MultiVariableMessage');
  const callOf = (drafts: readonly Draft[], sendNames = namesOf(drafts), recvNames: string[] = []): Call => {
    const fields = {
      message_name: messageName,
      send_var_names: sendNames,
      recv_var_names: recvNames,
      var_messages: drafts.map((draft) => ({
        ...variableMessage(draft),
        data: draft.rows && rowBytesOf(draft),
      })),
    };
    return newCall(SEND_AND_RECV, plan, fields, Buffer.concat(drafts.flatMap(sized)));
  };
  const withVictim = (spoil: (victim: ExpectedTensor) => Draft, choices: Choices): Call => {
    const drafts: Draft[] = others(choices);
    return callOf(drafts.toSpliced(choices.below(drafts.length + 1), 0, spoil(solidTensor(choices))));
  };
  const withNames = family(tensorMutator, (edit: (names: string[]) => string[]) => ({
    call(choices) {
      const drafts = others(choices);
      return callOf(drafts, edit(namesOf(drafts)));
    },
  }));
  return {
    plan,
    valid(choices) {
      const tensors = others(choices);
      const names = namesOf(tensors);
      const wanted = names.filter(() => choices.oneIn(2));
      return { ...callOf(tensors, names, wanted), tensors };
    },
    mutators: [
      ...flawMutators(VARIABLE_FLAWS, withVictim),
      ...attachmentMutators((choices) => withVictim((victim) => victim, choices)),
      withNames('names-over-variables', 'refuse', 'more send_var_names than var_messages', (names) => [
        ...names,
        'extra',
      ]),
      withNames('names-under-variables', 'either', 'fewer send_var_names than var_messages', (names) =>
        names.slice(0, -1),
      ),
      tensorMutator('name-twice', 'either', 'two variables of one name', {
        call: (choices) => callOf([...others(choices), MICROBATCH]),
      }),
    ],
  };
}
