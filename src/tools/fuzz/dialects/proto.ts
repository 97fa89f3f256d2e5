// A method of any .proto.
import { asBytes, NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import { checkObject, checkText, invalid, isList } from '../../../core/checks.js';
import { fieldError } from '../../../core/errors.js';
import { splitMethod } from '../../../schema/method-name.js';
import { TENSOR_INFO } from '../../../schema/payload/tensor-info.js';
import { Plan, type Message } from '../../../schema/plan.js';
import { Schema } from '../../../schema/schema.js';
import type { ExpectedTensor } from '../case.js';
import type { Choices } from '../choices.js';
import { attachmentMutators, flawMutators, RAW_FLAWS, SHAPE_FLAWS } from '../mutations/tensors.js';
import { newCall, type Call, type Dialect } from '../mutator.js';
import { planIn } from '../schemas.js';
import { PADDLE_DTYPES, randomTensor, solidTensor, type Draft } from '../tensors.js';
import { randomMessage, randomName } from '../values.js';

/** A call that the method takes. */
export interface FuzzExample {
  readonly message: object;
  readonly attachment?: Bytes | undefined;
}

const KINDS = { dtypes: [...PADDLE_DTYPES, 'float16', 'uint8'], rows: false } as const;

function tensorInfo({ name, dtype, shape, lod, typeCode }: Draft): Message {
  return {
    name,
    dtype: typeCode === undefined ? dtype : `type${typeCode}`,
    shape,
    lod: lod.map((offsets) => ({ offsets })),
  };
}

export function protoDialect(
  schema: unknown,
  fullMethod: unknown,
  examples: readonly FuzzExample[] = [],
): Dialect {
  if (!(schema instanceof Schema)) throw invalid('schema', schema, 'it must come from loadProto');
  const [serviceName = '', method = ''] = splitMethod(checkText('method', fullMethod)) ?? [];
  if (method === '') throw invalid('method', fullMethod, 'it must be Service.Method');
  const { name: service, methods } = (schema as Schema).service(serviceName);
  const { request: type, requestStream, responseStream } = methods.get(method) ?? {};
  if (requestStream || responseStream)
    throw fieldError(
      'UNSUPPORTED',
      'method',
      fullMethod,
      'it is declared with a stream, and a case is one call',
    );
  if (type === undefined)
    throw invalid('method', fullMethod, `${service} has ${[...methods.keys()].join(', ')}`);
  const plan = planIn(schema, type.name);
  const callOf = (message: Message, attachment: Uint8Array): Call =>
    newCall({ service, method }, plan, message, attachment);

  if (!isList(examples))
    throw invalid('examples', examples, 'it must be an array of { message, attachment }');
  const given = examples.map((example): [Message, Uint8Array] => {
    checkObject('an example', example);
    const { message, attachment = NO_BYTES } = example;
    // The trip checks it, and gives each value in the one form that a tree takes.
    return [type.decode(type.encode(message as Message)), asBytes('attachment', attachment).slice()];
  });
  if (given.length > 0) return { plan, valid: (choices) => callOf(...choices.pick(given)), mutators: [] };

  const [list, another] = plan.fields.filter(
    (field) => field.form === 'repeated' && field.type instanceof Plan && field.type.name === TENSOR_INFO,
  );
  if (!list || another) {
    const valid = (choices: Choices): Call =>
      callOf(
        randomMessage(plan, choices),
        choices.oneIn(3) ? choices.bytes(choices.between(1, 64)) : NO_BYTES,
      );
    return { plan, valid, mutators: [] };
  }
  // The ready-made layout.
  const listed = (drafts: Draft[], choices: Choices): Call =>
    callOf(
      { ...randomMessage(plan, choices), [list.name]: drafts.map(tensorInfo) },
      Buffer.concat(drafts.map(({ bytes }) => bytes)),
    );
  const others = (choices: Choices): ExpectedTensor[] =>
    choices.list(0, 2, (index) => randomTensor(KINDS, choices, `${randomName(choices)}.${index}`));
  const withVictim = (spoil: (victim: ExpectedTensor) => Draft, choices: Choices): Call =>
    listed([...others(choices), spoil(solidTensor(choices))], choices);
  return {
    plan,
    valid(choices) {
      const tensors = others(choices);
      return { ...listed(tensors, choices), tensors };
    },
    mutators: [
      ...flawMutators([...SHAPE_FLAWS, ...RAW_FLAWS], withVictim),
      ...attachmentMutators((choices) => withVictim((victim) => victim, choices)),
    ],
  };
}
