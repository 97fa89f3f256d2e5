import type { Message } from '../../../schema/plan.js';
import { NCCL_ID } from '../../../services/paddle/codec/fluid-message.js';
import { ROWS_TAG, VALUES_TAG } from '../../../services/paddle/codec/fluid-record.js';
import { GET_VARIABLE, SEND_VARIABLE } from '../../../services/paddle/services.js';
import type { ExpectedTensor } from '../case.js';
import type { Choices } from '../choices.js';
import {
  attachmentMutators,
  flaw,
  flawMutators,
  tensorMutator,
  VARIABLE_FLAWS,
  type Flaw,
} from '../mutations/tensors.js';
import { family, newCall, type Call, type Dialect, type Maker } from '../mutator.js';
import { ourPlan } from '../schemas.js';
import { asRows, randomTensor, rowBytesOf, solidTensor, type Draft } from '../tensors.js';
import { randomName } from '../values.js';
import { sized, variableMessage, VARIABLES } from './variable.js';

const MESSAGE = 'sendrecv.VariableMessage';

function record(tag: number, contents: Pick<Draft, 'bytes' | 'recordLength'>): Buffer {
  return Buffer.concat([new Uint8Array(Int32Array.of(tag).buffer), ...sized(contents)]);
}

function recordsOf(draft: Draft): Buffer[] {
  const values = record(VALUES_TAG, draft);
  return draft.rows ? [values, record(ROWS_TAG, { bytes: rowBytesOf(draft) })] : [values];
}

function callOf(fields: Message, records: Uint8Array[], tensors: ExpectedTensor[] = []): Call {
  return { ...newCall(SEND_VARIABLE, ourPlan(MESSAGE), fields, Buffer.concat(records)), tensors };
}

const push = (draft: Draft): Call => callOf(variableMessage(draft), recordsOf(draft));

const solidRows = (choices: Choices): ExpectedTensor => asRows(solidTensor(choices), choices);

type RecordEdit = (records: Buffer[], choices: Choices) => Buffer[];

const recordsEdited = (make: (choices: Choices) => ExpectedTensor): Maker<RecordEdit> =>
  family(tensorMutator, (edit) => ({
    call(choices) {
      const tensor = make(choices);
      return callOf(variableMessage(tensor), edit(recordsOf(tensor), choices), [tensor]);
    },
  }));
const [denseRecords, rowRecords] = [recordsEdited(solidTensor), recordsEdited(solidRows)];

const FLAWS: readonly Flaw[] = [
  ...VARIABLE_FLAWS,
  flaw('kind-unknown', 'refuse', 'a variable that is not dense, rows or an NCCL id', (_, choices) => ({
    kind: choices.pick([3, -1]),
  })),
  flaw('name-empty', 'refuse', 'a tensor with no name', () => ({ name: '' })),
];

export function fluidDialect(): Dialect {
  const plan = ourPlan(MESSAGE);
  return {
    plan,
    valid(choices) {
      const tensor = randomTensor(VARIABLES, choices);
      const fields = { ...variableMessage(tensor), trainer_id: choices.below(2) || undefined };
      return callOf(fields, recordsOf(tensor), [tensor]);
    },
    mutators: [
      ...flawMutators(FLAWS, (spoil, choices) => push(spoil(solidTensor(choices)))),
      ...attachmentMutators((choices) => push(choices.pick([solidTensor, solidRows])(choices))),
      tensorMutator('fetch', 'accept', 'a GetVariable, which has no tensor', {
        needsState: true,
        call: (choices) =>
          newCall(GET_VARIABLE, plan, { varname: randomName(choices), out_varname: randomName(choices) }),
      }),
      rowRecords('rows-first', 'accept', 'the row ids before the values', (records) => records.reverse()),
      rowRecords(
        'record-absent',
        'refuse',
        'selected rows with only their values, or only their ids',
        (records, choices) => [choices.pick(records)],
      ),
      denseRecords('record-tag-unknown', 'refuse', 'a record that is neither 8 nor 9', (records, choices) =>
        records.toSpliced(
          choices.below(2),
          0,
          record(choices.pick([7, 0, 10, -1]), { bytes: choices.bytes(8) }),
        ),
      ),
      denseRecords('record-twice', 'either', 'the values twice', (records) => [...records, ...records]),
      tensorMutator('nccl-id', 'either', 'an NCCL id, which only a GPU build takes', {
        call: (choices) =>
          callOf({ varname: 'NCCLID', type: NCCL_ID }, [record(VALUES_TAG, { bytes: choices.bytes(128) })]),
      }),
    ],
  };
}
