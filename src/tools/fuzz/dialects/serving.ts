// Paddle Serving's Request.
import { invalid } from '../../../core/checks.js';
import type { DType } from '../../../core/tensor/dtype.js';
import type { Message } from '../../../schema/plan.js';
import { INFERENCE } from '../../../services/paddle/services.js';
import type { ModelConfig, ModelVariable } from '../../../services/paddle/serving/config.js';
import type { ExpectedTensor } from '../case.js';
import type { Choices } from '../choices.js';
import { flaw, flawMutators, SHAPE_FLAWS, type Flaw } from '../mutations/tensors.js';
import { need, newCall, type Call, type Dialect } from '../mutator.js';
import { ourPlan } from '../schemas.js';
import {
  denseTensor,
  randomLod,
  randomTensor,
  sizeOf,
  solidTensor,
  WIDE_DTYPES,
  type Draft,
} from '../tensors.js';
import { randomInt64, randomName } from '../values.js';

type Encoding = readonly [code: number, field: string, values: (bytes: Uint8Array) => unknown];

const raw = (code: number): Encoding => [code, 'tensor_content', (bytes) => bytes];

/** The types that Serving's server implements, but for strings. Each `bytes` here is a whole buffer. */
const ENCODINGS = new Map<string, Encoding>([
  ['float32', [1, 'float_data', ({ buffer }) => new Float32Array(buffer)]],
  ['int64', [0, 'int64_data', ({ buffer }) => new BigInt64Array(buffer)]],
  ['int32', [2, 'int_data', ({ buffer }) => new Int32Array(buffer)]],
  ['float16', raw(5)],
  ['uint8', raw(7)],
  ['int8', raw(8)],
]);
const KINDS = { dtypes: [...ENCODINGS.keys()] as DType[], rows: false };
const STRING_CODE = 20;

interface Strings extends Pick<Draft, 'name' | 'shape' | 'lod'> {
  readonly strings: readonly string[];
}

const hasElements = <T extends Draft>(input: T | Strings): input is T => !('strings' in input);

const FLAWS: readonly Flaw[] = [
  ...SHAPE_FLAWS,
  flaw(
    'elements-in-wrong-field',
    'refuse',
    'elements in the field of another type than elem_type',
    ({ dtype }) => ({ typeCode: dtype === 'float32' ? 2 : 1 }),
  ),
  flaw(
    'lod-not-from-zero',
    'refuse',
    'a LoD that opens no level, since it does not start with 0',
    ({ shape }) => ({ lod: [[1, shape[0] ?? 0]] }),
  ),
];

function inputFor(
  { alias, type, shape: declared, hasLod }: ModelVariable,
  rows: number,
  choices: Choices,
): ExpectedTensor | Strings {
  const shape = [
    rows,
    ...(declared.length > 0 ? declared : [1]).map((size) => (size < 0 ? choices.between(1, 3) : size)),
  ];
  const lod = hasLod ? randomLod(rows, choices).slice(-1) : [];
  if (type !== 'string') return denseTensor(alias, type, shape, lod, choices);
  return {
    name: alias,
    shape,
    lod,
    strings: Array.from({ length: sizeOf(shape) }, () => randomName(choices)),
  };
}

/** With a config, requests fit that model. */
export function servingDialect(config: ModelConfig | undefined): Dialect {
  const plan = ourPlan('baidu.paddle_serving.predictor.general_model.Request');
  for (const { alias, type } of config?.feed ?? []) {
    if (type !== 'string' && !ENCODINGS.has(type))
      throw invalid(`the type of ${alias}`, type, "Serving's server does not implement it");
  }
  const tensorMessage = (input: Draft | Strings): Message => {
    const { name: alias, shape, lod } = input;
    const described = {
      shape,
      lod: lod.flat(),
      name: config?.feed.find((known) => known.alias === alias)?.name ?? alias,
      alias_name: alias,
    };
    if (!hasElements(input)) return { data: input.strings, elem_type: STRING_CODE, ...described };
    const [code, field, values] = ENCODINGS.get(input.dtype) as Encoding;
    return { [field]: values(input.bytes), elem_type: input.typeCode ?? code, ...described };
  };
  const callOf = (inputs: readonly (Draft | Strings)[], choices: Choices): Call =>
    newCall(INFERENCE, plan, {
      tensor: inputs.map(tensorMessage),
      fetch_var_names: config?.fetch.filter(() => choices.oneIn(2)).map(({ alias }) => alias),
      log_id: randomInt64(choices),
    });
  const inputs = (rows: number, choices: Choices): (ExpectedTensor | Strings)[] =>
    config?.feed.map((variable) => inputFor(variable, rows, choices)) ??
    choices.list(1, 3, (index) => {
      const name = `${randomName(choices)}.${index}`;
      if (!choices.oneIn(8)) return randomTensor(KINDS, choices, name);
      return inputFor({ name, alias: name, type: 'string', shape: [], hasLod: false }, rows, choices);
    });
  // The shape of raw elements and of strings may leave the batch out, so a wrong one can pass for right.
  const isWide = (type: string): boolean => WIDE_DTYPES.includes(type as DType);
  const withVictim = (spoil: (victim: ExpectedTensor) => Draft, choices: Choices): Call => {
    const all: (Draft | Strings)[] = inputs(2, choices);
    const index = config
      ? config.feed.findIndex(({ type }) => isWide(type))
      : all.push(solidTensor(choices)) - 1;
    const victim = all[index] as ExpectedTensor;
    need(victim.bytes.length > 0);
    return callOf(all.with(index, spoil(victim)), choices);
  };
  return {
    plan,
    valid(choices) {
      const all = inputs(choices.between(1, 3), choices);
      return { ...callOf(all, choices), tensors: all.filter(hasElements<ExpectedTensor>) };
    },
    mutators: config?.feed.every(({ type }) => !isWide(type)) ? [] : flawMutators(FLAWS, withVictim),
  };
}
