// How the fuzz commands are told which cases to make, and what to give them to.
import { pathToFileURL } from 'node:url';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import type {
  CaseOptions,
  FuzzExample,
  FuzzLayer,
  FuzzTarget,
  ReplayOptions,
  SeedOptions,
} from '../../entries/fuzz.js';
import { parsePsConfig } from '../../services/paddle/ps/tables.js';
import { parseModelConfig } from '../../services/paddle/serving/config.js';
import { DIALECTS } from '../fuzz/case.js';
import { UsageError, type Flag, type Values } from './command.js';
import { choiceFlag, countFlag, durationFlag, listFlag, pathFlag, switchFlag, textFlag } from './flags.js';
import { parsedFile } from './inputs.js';
import { methodIn, schemaFlags, schemaFrom } from './schema-flags.js';

const namesFlag = (help: string): Flag<string[] | undefined> => ({
  value: 'NAMES',
  help,
  parse: (text, all) =>
    text === undefined ? undefined : all.flatMap((list) => list.split(/[\s,]+/)).filter(Boolean),
});

export const kindFlags = {
  dialect: choiceFlag('NAME', DIALECTS, `${DIALECTS.join(', ')} (default fluid, or proto with --proto)`),
  ...schemaFlags,
  method: textFlag('Service.Method', 'with --proto: the method to call'),
  example: listFlag('FILE', 'with --method: a request in JSON to start from; can be repeated'),
  config: pathFlag("for ps, a server's configuration; for serving, the model's"),
  'message-name': textFlag('NAME', "for send-and-recv: the handler's name (default forward)"),
  only: namesFlag('the cases to make, by name or first part, with commas between'),
  skip: namesFlag('the cases to leave out'),
  layers: namesFlag('those that the target can judge, of frame, message, tensor and server'),
  plain: switchFlag('no compression or checksum, but in the cases named for them'),
};

export const caseFlags = {
  ...kindFlags,
  seed: countFlag('the same seed gives the same cases (default 1)', 0, Number.MAX_SAFE_INTEGER),
  count: countFlag('how many cases (default 1000)', 1, 2 ** 40),
  start: countFlag('the index of the first (default 0)', 0, 2 ** 40),
};

export async function caseOptionsFrom(
  values: Values<typeof kindFlags> & SeedOptions,
): Promise<CaseOptions & SeedOptions> {
  const { dialect, method, example, config, only, skip, plain, seed, count, start } = values;
  const schema = await schemaFrom(values);
  if (schema && method === undefined) throw new UsageError('--proto needs --method, as Service.Method');
  if (config !== undefined && dialect !== 'ps' && dialect !== 'serving')
    throw new UsageError('--config is for --dialect ps or serving');
  if (method === undefined && (example.length > 0 || dialect === 'proto'))
    throw new UsageError('--proto and --method are required');
  const request = method === undefined ? undefined : methodIn(schema, method).method.request;
  const examples =
    request &&
    example.map((file): FuzzExample => ({ message: parsedFile(file, (json) => request.parse(json)) }));
  return {
    ...{ dialect, schema, method, examples, only, skip, plain, seed, count, start },
    layers: values.layers as FuzzLayer[] | undefined,
    messageName: values['message-name'],
    tables: dialect === 'ps' && config !== undefined ? parsedFile(config, parsePsConfig) : undefined,
    config: dialect === 'serving' && config !== undefined ? parsedFile(config, parseModelConfig) : undefined,
  };
}

export const targetFlags = {
  module: pathFlag('in place of a server: a JavaScript module whose default export takes a case; it is run'),
  timeout: durationFlag('how long a case may take before the target has hung (default 2s)'),
  'start-timeout': durationFlag('how long the server may take to start (default 30s)'),
  json: switchFlag('print JSON'),
};

export const TARGET_NOTE = `COMMAND, after "--", starts a server. It must listen on 127.0.0.1, on the port that {port} in it, or PORT, gives.
The exit code is 1 if the target hung, crashed, accepted a case that it must refuse, or the reverse.`;

async function moduleAt(path: string): Promise<{ default: FuzzTarget } & Pick<ReplayOptions, 'isRefusal'>> {
  try {
    const loaded = (await import(pathToFileURL(path).href)) as Awaited<ReturnType<typeof moduleAt>>;
    if (typeof loaded.default === 'function') return loaded;
    throw new TensorwireError('BAD_FILE', 'its default export must be a function');
  } catch (thrown) {
    throw inContext(path, asError(thrown, 'BAD_FILE'));
  }
}

export async function targetFrom(
  command: readonly string[],
  values: Values<typeof targetFlags>,
): Promise<[FuzzTarget, ReplayOptions]> {
  if ((values.module === undefined) === (command.length === 0))
    throw new UsageError('give either --module FILE, or "--" and the command that starts a server');
  const loaded = values.module === undefined ? undefined : await moduleAt(values.module);
  const times = { timeoutMs: values.timeout, startTimeoutMs: values['start-timeout'] };
  return [loaded?.default ?? { command }, { ...times, isRefusal: loaded?.isRefusal }];
}
