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
import type { Schema, SchemaTypes } from '../../schema/schema.js';
import { Tables, type PsTable } from '../../services/paddle/ps/tables.js';
import { configOf, type ModelConfig } from '../../services/paddle/serving/config.js';
import { assemble, PROBE_ID, type Setting } from './assemble.js';
import { DIALECTS, LAYERS, type FuzzCase, type FuzzDialect, type FuzzLayer, type Mutation } from './case.js';
import { Choices } from './choices.js';
import { fluidDialect } from './dialects/fluid.js';
import { protoDialect, type FuzzExample } from './dialects/proto.js';
import { DEFAULT_TABLES, psDialect } from './dialects/ps.js';
import { sendAndRecvDialect } from './dialects/send-and-recv.js';
import { servingDialect } from './dialects/serving.js';
import { streamMutators, VALID_CONVERSATION } from './dialects/stream.js';
import { ENVELOPE_MUTATORS } from './mutations/envelopes.js';
import { FRAME_MUTATORS } from './mutations/frames.js';
import { messageMutators, metaMutators } from './mutations/messages.js';
import { UNSUITABLE, type Dialect, type Mutator } from './mutator.js';

/** Which cases there are. */
export interface CaseOptions {
  /** `fluid`, or `proto` if there is a `schema`. */
  readonly dialect?: FuzzDialect | undefined;
  /** For `proto` and `stream`: the method, as `Service.Method`, and the schema that has it. */
  readonly schema?: Pick<Schema<SchemaTypes>, 'service'> | undefined;
  readonly method?: string | undefined;
  /** Calls to start from, in place of random ones: for a method with rules or a layout of its own. */
  readonly examples?: readonly FuzzExample[] | undefined;
  /** For `send-and-recv`: the handler's name, `forward` unless set. */
  readonly messageName?: string | undefined;
  /** For `ps`: the server's tables, or the text of its configuration. */
  readonly tables?: string | readonly PsTable[] | undefined;
  /** For `serving`: the model's config, or its text. */
  readonly config?: string | ModelConfig | undefined;
  /** Names, or their first parts such as `tensor`. */
  readonly only?: readonly string[] | undefined;
  readonly skip?: readonly string[] | undefined;
  /** Those that the target can judge. The case named `valid` is in all of them. */
  readonly layers?: readonly FuzzLayer[] | undefined;
  /** No compression or checksum, but in the cases named for them. */
  readonly plain?: boolean | undefined;
}

export interface SeedOptions {
  /** 1 unless set. */
  readonly seed?: number | undefined;
  /** 1000 unless set. */
  readonly count?: number | undefined;
  /** The index of the first, so that a run can be split or resumed: 0. */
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
  examples: ['proto', 'stream'],
  messageName: ['send-and-recv'],
  tables: ['ps'],
  config: ['serving'],
};

function dialectOf(name: FuzzDialect, options: CaseOptions): Dialect {
  for (const [option, owners] of Object.entries(OWNERS)) {
    if (!owners.includes(name) && Reflect.get(options, option) !== undefined)
      throw invalid('dialect', name, `${option} is for ${owners.join(' and ')}`);
  }
  const { schema, method, examples, messageName = 'forward', tables = DEFAULT_TABLES, config } = options;
  if (name === 'send-and-recv') return sendAndRecvDialect(checkText('messageName', messageName));
  if (name === 'ps') return psDialect(new Tables(tables, 1).all);
  if (name === 'serving') return servingDialect(configOf(config));
  return name === 'proto' || (schema ?? method ?? examples)
    ? protoDialect(schema, method, examples)
    : fluidDialect();
}

function allMutators(name: FuzzDialect, { plan, mutators }: Dialect): Mutator[] {
  if (name === 'stream')
    return [{ ...VALID, ...VALID_CONVERSATION, description: 'a valid conversation' }, ...streamMutators()];
  const all = [
    VALID,
    ...mutators,
    ...messageMutators(plan),
    ...metaMutators(),
    ...FRAME_MUTATORS,
    ...ENVELOPE_MUTATORS,
  ];
  // A parameter server has commands that stop it, and others whose arguments it hands to a shell.
  return name === 'ps' ? all.filter(({ blind }) => !blind) : all;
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

function selected(all: readonly Mutator[], { only, skip = [], layers = LAYERS }: CaseOptions): Mutator[] {
  if (!isList(layers)) throw invalid('layers', layers, 'it must be an array');
  for (const layer of layers) checkChoice('layers', layer, LAYERS);
  const names = all.map(({ name }) => name);
  const [wanted, unwanted] = [matcher('only', only ?? names, names), matcher('skip', skip, names)];
  const left = all.filter(
    ({ name, layer }) => wanted(name) && !unwanted(name) && (name === VALID.name || layers.includes(layer)),
  );
  if (left.length === 0)
    throw invalid('the number of mutations', 0, 'only, skip and layers must leave one', 1);
  return left;
}

export class Generator {
  readonly dialect: Dialect;
  readonly mutators: readonly Mutator[];
  /** Each mutator once, but valid calls an eighth of the time. */
  readonly turns: readonly Mutator[];
  readonly #setting: Setting;

  constructor(options: CaseOptions, forServer = false) {
    checkObject('options', options);
    const name = checkChoice('dialect', options.dialect ?? (options.schema ? 'proto' : 'fluid'), DIALECTS);
    this.dialect = dialectOf(name, options);
    const asProbe = { ...VALID, fields: () => ({ correlation_id: PROBE_ID }) };
    this.#setting = {
      dialect: name,
      plain: checkBoolean('plain', options.plain ?? false),
      probe: new Uint8Array(0),
    };
    this.#setting = { ...this.#setting, probe: this.#build(asProbe, Choices.from([])).bytes };
    // A schema can have a field that its calls never hold.
    const possible = allMutators(name, this.dialect).filter((mutator) => this.#isPossible(mutator));
    this.mutators = selected(possible, options).map((mutator) =>
      forServer && mutator.needsState ? { ...mutator, verdict: 'either' } : mutator,
    );
    const [first] = this.mutators;
    this.turns = this.mutators.flatMap((mutator, index) =>
      first?.name === VALID.name && index % 7 === 6 ? [mutator, first] : [mutator],
    );
  }

  mutatorAt(index: number): Mutator {
    return this.turns[index % this.turns.length] as Mutator;
  }

  /** Undefined if these choices give the mutator nothing to change. */
  attempt(mutator: Mutator, choices: Choices): FuzzCase | undefined {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      try {
        return this.#build(mutator, choices);
      } catch (thrown) {
        if (thrown !== UNSUITABLE) throw thrown;
      }
    }
    return undefined;
  }

  /** A case of the mutator's kind if these choices allow one, and otherwise a valid call. */
  make(mutator: Mutator, choices: Choices): FuzzCase {
    return this.attempt(mutator, choices) ?? this.#build(VALID, choices);
  }

  #isPossible(mutator: Mutator): boolean {
    return [0, 1, 2, 3].some((index) => this.attempt(mutator, Choices.seeded(0, index)));
  }

  #build(mutator: Mutator, choices: Choices): FuzzCase {
    return assemble(mutator.call?.(choices) ?? this.dialect.valid(choices), mutator, choices, this.#setting);
  }
}

/** The kinds of case that these options give. */
export function listMutations(options: CaseOptions = {}): Mutation[] {
  return new Generator(options).mutators.map(({ name, layer, verdict, description }) => ({
    name,
    layer,
    verdict,
    description,
  }));
}

/** Cases that take the mutations in turn. The same options and seed give the same cases, within one release. */
export function fuzzCases(options: CaseOptions & SeedOptions = {}): IterableIterator<FuzzCase> {
  const generator = new Generator(options);
  const { seed, start, end } = checkSeedOptions(options);
  return (function* () {
    for (let index = start; index < end; index++)
      yield generator.make(generator.mutatorAt(index), Choices.seeded(seed, index));
  })();
}
