// From options to cases.
import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkObject,
  checkText,
  invalid,
  isList,
} from '../../core/checks.js';
import { suggestion } from '../../core/suggest.js';
import { DTYPE_NAMES } from '../../core/tensor/dtype.js';
import { PROTOCOLS, type Protocol } from '../../protocol/protocols.js';
import type { Schema, SchemaTypes } from '../../schema/schema.js';
import { checkSignature, type Signature, type TensorSignatures } from '../../schema/signature.js';
import { Tables, type PsTable } from '../../services/paddle/ps/tables.js';
import { configOf, type ModelConfig } from '../../services/paddle/serving/config.js';
import { Assembler, type Setting } from './assemble.js';
import { mutatorsOverHttp } from './bodies.js';
import { DIALECTS, LAYERS, type FuzzCase, type FuzzDialect, type FuzzLayer, type Mutation } from './case.js';
import { Choices } from './choices.js';
import type { FuzzExample } from './dialects/examples.js';
import { fluidDialect } from './dialects/fluid.js';
import { inferenceDialects } from './dialects/inference.js';
import { protoDialects } from './dialects/proto.js';
import { DEFAULT_TABLES, psDialect } from './dialects/ps.js';
import { sendAndRecvDialect } from './dialects/send-and-recv.js';
import { servingDialect } from './dialects/serving.js';
import { storeDialects } from './dialects/store.js';
import { streamMutators, VALID_CONVERSATION } from './dialects/stream.js';
import { ENVELOPE_MUTATORS } from './mutations/envelopes.js';
import { FRAME_MUTATORS } from './mutations/frames.js';
import { messageMutators, metaMutators } from './mutations/messages.js';
import { ifSuitable, type Dialect, type Mutator } from './mutator.js';

/** Chooses the service that cases are made for, and the kinds of case. */
export interface CaseOptions {
  /** The kind of service to call. The default is `proto` if there is a `schema`, and otherwise `fluid`. */
  readonly dialect?: FuzzDialect | undefined;
  /** The protocol for `proto`, `inference` and `store`. The default is `baidu_std`, or `grpc` for `inference`. */
  readonly protocol?: Protocol | undefined;
  /** The schema from `loadProto`, for the dialects `proto` and `stream`. */
  readonly schema?: Pick<Schema<SchemaTypes>, 'service'> | undefined;
  /** The method to call, as `Service.Method`. The default is those that have examples, or all if none has. */
  readonly method?: string | undefined;
  /** Valid calls to start from, in place of random ones. */
  readonly examples?: readonly FuzzExample[] | undefined;
  /** The inputs that the method or the model is declared to take. A run asks an inference server for them. */
  readonly signature?: Pick<Signature, 'inputs'> | undefined;
  /** The schema's text. The words and numbers in the comments on a field are tried as its values. */
  readonly hints?: string | undefined;
  /** The model's name, for the dialect `inference`. By default a run takes the server's only model. */
  readonly model?: string | undefined;
  /** The handler's name, for the dialect `send-and-recv`. The default is `forward`. */
  readonly messageName?: string | undefined;
  /** The server's tables or the text of its configuration, for the dialect `ps`. */
  readonly tables?: string | readonly PsTable[] | undefined;
  /** The model's .prototxt, as text or parsed, for the dialect `serving`. */
  readonly config?: string | ModelConfig | undefined;
  /** The kinds of case to make, by name or by a first part such as `tensor`. The default is all. */
  readonly only?: readonly string[] | undefined;
  /** The kinds of case to leave out, by name or by a first part such as `checksum`. */
  readonly skip?: readonly string[] | undefined;
  /** The layers that the target can judge; `valid` is in every one. The default is all, less `server` for a function. */
  readonly layers?: readonly FuzzLayer[] | undefined;
  /** Leaves out compression and checksums, except in the cases that are named for them. The default is false. */
  readonly plain?: boolean | undefined;
}

/** Chooses which stretch of a repeatable random sequence is generated. */
export interface SeedOptions {
  /** The seed of the sequence. The default is 1. */
  readonly seed?: number | undefined;
  /** The number of items to generate. The default is 1000, but a run that varies inputs goes on until `durationMs`. */
  readonly count?: number | undefined;
  /** The index of the first item, so that a run can be split or resumed. The default is 0. */
  readonly start?: number | undefined;
}

export function checkSeedOptions(options: SeedOptions): { seed: number; start: number; end: number } {
  const { seed = 1, count = 1000, start = 0 } = options;
  checkInteger('count', count, 0, Number.MAX_SAFE_INTEGER - checkInteger('start', start));
  return { seed: checkInteger('seed', seed), start, end: start + count };
}

const VALID: Mutator = { name: 'valid', layer: 'frame', verdict: 'accept', description: 'a valid call' };

/** So many draws in a row with nothing to change mean that calls of this kind never have it. */
const ATTEMPTS = 24;

/** The dialects that take each option. */
const OWNERS = {
  schema: ['proto', 'stream'],
  method: ['proto', 'stream'],
  examples: ['proto', 'stream', 'inference'],
  signature: ['proto', 'inference'],
  model: ['inference'],
  messageName: ['send-and-recv'],
  tables: ['ps'],
  config: ['serving'],
};

function inputsIn(signature: CaseOptions['signature']): TensorSignatures | undefined {
  if (signature === undefined) return undefined;
  checkObject('signature', signature);
  return checkSignature('signature.', { inputs: signature.inputs, outputs: {} }, [...DTYPE_NAMES, 'bytes'])
    .inputs;
}

function dialectsOf(name: FuzzDialect, options: CaseOptions): Dialect[] {
  for (const [option, owners] of Object.entries(OWNERS)) {
    if (!owners.includes(name) && Reflect.get(options, option) !== undefined)
      throw invalid('dialect', name, `${option} is for ${owners.join(' and ')}`);
  }
  const {
    schema,
    method,
    examples,
    model,
    messageName = 'forward',
    tables = DEFAULT_TABLES,
    config,
  } = options;
  const guidance = { signature: inputsIn(options.signature), hints: checkText('hints', options.hints ?? '') };
  if (name === 'send-and-recv') return [sendAndRecvDialect(checkText('messageName', messageName))];
  if (name === 'ps') return [psDialect(new Tables(tables, 1).all)];
  if (name === 'serving') return [servingDialect(configOf(config))];
  if (name === 'inference') return inferenceDialects(model, examples, guidance);
  if (name === 'store') return storeDialects();
  return name === 'proto' || (schema ?? method ?? examples)
    ? protoDialects(schema, method, examples, guidance)
    : [fluidDialect()];
}

function allMutators(name: FuzzDialect, protocol: Protocol, dialect: Dialect): Mutator[] {
  if (protocol !== 'baidu_std' && (name === 'stream' || !dialect.type))
    throw invalid('protocol', protocol, `the dialect ${name} has only baidu_std`);
  if (name === 'stream')
    return [{ ...VALID, ...VALID_CONVERSATION, description: 'a valid conversation' }, ...streamMutators()];
  const inBody = [VALID, ...dialect.mutators, ...messageMutators(dialect.plan)];
  const all =
    protocol === 'baidu_std'
      ? [...inBody, ...metaMutators(), ...FRAME_MUTATORS, ...ENVELOPE_MUTATORS]
      : mutatorsOverHttp(inBody, dialect, protocol);
  return all
    .filter(({ blind }) => !(blind && dialect.delicate))
    .map((each) => (dialect.guessed && each.verdict === 'accept' ? { ...each, verdict: 'either' } : each));
}

/** A mutator, for the calls of one dialect. */
export type Turn = Mutator & { readonly of: Dialect };

/** Each mutator as often as its weight says, spread evenly. Valid calls take an eighth of the others' turns. */
function inTurn(mutators: readonly Turn[]): Turn[] {
  const light = mutators.filter(({ weight }) => weight === undefined);
  const plain = light.flatMap((mutator, index) => {
    const valid = light.find(({ name, of }) => name === VALID.name && of === mutator.of);
    return valid && index % 7 === 6 ? [mutator, valid] : [mutator];
  });
  const placed = mutators.flatMap((turn, index) => {
    const { weight = 0 } = turn;
    return Array.from({ length: weight }, (_, at) => ({
      turn,
      place: (at + (index + 1) / mutators.length) / weight,
    }));
  });
  return [...plain.map((turn, index) => ({ turn, place: index / plain.length })), ...placed]
    .sort((a, b) => a.place - b.place)
    .map(({ turn }) => turn);
}

function matcher(
  option: string,
  patterns: readonly string[],
  names: readonly string[],
): (name: string) => boolean {
  if (!isList(patterns)) throw invalid(option, patterns, 'it must be an array of names');
  const matches = (name: string, pattern: string): boolean =>
    name === pattern || name.startsWith(`${pattern}/`);
  for (const pattern of patterns) {
    if (!names.some((name) => matches(name, checkText(option, pattern))))
      throw invalid(option, pattern, `this dialect has no such case; ${suggestion(pattern, names)}`);
  }
  return (name) => patterns.some((pattern) => matches(name, pattern));
}

function selected(all: readonly Turn[], { only, skip = [], layers = LAYERS }: CaseOptions): Turn[] {
  if (!isList(layers)) throw invalid('layers', layers, 'it must be an array');
  for (const layer of layers) checkChoice('layers', layer, LAYERS);
  const names = all.map(({ name }) => name);
  const [wanted, unwanted] = [matcher('only', only ?? names, names), matcher('skip', skip, names)];
  return all.filter(
    ({ name, layer }) => wanted(name) && !unwanted(name) && (name === VALID.name || layers.includes(layer)),
  );
}

export function settingOf(options: CaseOptions): Setting {
  checkObject('options', options);
  const dialect = checkChoice('dialect', options.dialect ?? (options.schema ? 'proto' : 'fluid'), DIALECTS);
  const { protocol = dialect === 'inference' ? 'grpc' : 'baidu_std', plain = false } = options;
  return {
    dialect,
    protocol: checkChoice('protocol', protocol, PROTOCOLS),
    plain: checkBoolean('plain', plain),
  };
}

export class Generator {
  readonly dialects: readonly Dialect[];
  readonly turns: readonly Turn[];
  /** One of each name. */
  readonly mutators: readonly Mutator[];
  readonly #assembler: Assembler;

  constructor(options: CaseOptions, forServer = false) {
    const setting = settingOf(options);
    this.dialects = dialectsOf(setting.dialect, options);
    const all = this.dialects.flatMap((of) =>
      allMutators(setting.dialect, setting.protocol, of).map((mutator) => ({ ...mutator, of })),
    );
    this.#assembler = new Assembler(setting, this.dialects);
    // A schema can have a field that its calls never hold.
    const chosen = selected(all, options)
      .filter((turn) => this.#isPossible(turn))
      .map((turn): Turn => (forServer && turn.needsState ? { ...turn, verdict: 'either' } : turn));
    if (chosen.length === 0)
      throw invalid('the number of mutations', 0, 'only, skip and layers must leave one', 1);
    this.mutators = [...new Map(chosen.map((turn) => [turn.name, turn])).values()];
    this.turns = inTurn(chosen);
  }

  mutatorAt(index: number): Turn {
    return this.turns[index % this.turns.length] as Turn;
  }

  /** Undefined if these choices give the mutator nothing to change. */
  attempt(turn: Turn, choices: Choices): FuzzCase | undefined {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const made = ifSuitable(() => this.#assembler.assemble(turn.of, turn, choices));
      if (made) return made;
    }
    return undefined;
  }

  /** A case of the mutator's kind if these choices allow one, and otherwise a valid call. */
  make(turn: Turn, choices: Choices): FuzzCase {
    const valid = turn.of.guessed ? { ...VALID, verdict: 'either' as const } : VALID;
    return this.attempt(turn, choices) ?? this.#assembler.assemble(turn.of, valid, choices);
  }

  #isPossible(turn: Turn): boolean {
    return [0, 1, 2, 3].some((index) => this.attempt(turn, Choices.seeded(0, index)));
  }
}

/** Lists the kinds of case that these options give, each with its verdict. */
export function listMutations(options: CaseOptions = {}): Mutation[] {
  return new Generator(options).mutators.map(({ name, layer, verdict, description }) => ({
    name,
    layer,
    verdict,
    description,
  }));
}

/** Generates cases, taking each kind in turn. The same options and seed give the same cases, within one release. */
export function fuzzCases(options: CaseOptions & SeedOptions = {}): IterableIterator<FuzzCase> {
  const generator = new Generator(options);
  const { seed, start, end } = checkSeedOptions(options);
  return (function* () {
    for (let index = start; index < end; index++)
      yield generator.make(generator.mutatorAt(index), Choices.seeded(seed, index));
  })();
}
