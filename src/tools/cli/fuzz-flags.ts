// How the fuzz commands are told which cases to make, and what to give them to.
import { existsSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { decodeText, show } from '../../core/text.js';
import type { CaseOptions, FuzzLayer, FuzzTarget, ReplayOptions, SeedOptions } from '../../entries/fuzz.js';
import type { Schema } from '../../schema/schema.js';
import { parsePsConfig } from '../../services/paddle/ps/tables.js';
import { parseModelConfig } from '../../services/paddle/serving/config.js';
import { DIALECTS } from '../fuzz/case.js';
import { protocolFlags } from './client-flags.js';
import { UsageError, type Flag, type Values } from './command.js';
import { choiceFlag, countFlag, durationFlag, listFlag, pathFlag, switchFlag, textFlag } from './flags.js';
import { bytesAt, contentsOf, dataText, parsedFile } from './inputs.js';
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
  method: textFlag(
    'Service.Method',
    'with --proto: the method to call (default: those that have examples, or all)',
  ),
  example: listFlag(
    'FILE',
    'valid calls to start from: JSON, a tensor file, a capture, a dump or a folder; can be repeated',
  ),
  data: { ...textFlag('JSON', "an example's request, or @FILE, as for call"), short: 'd' },
  tensors: pathFlag("an example's tensors, as for call"),
  attachment: pathFlag("an example's attachment, as for call"),
  signature: pathFlag(
    'a JSON file whose "inputs" give the dtype and shape of each tensor that the method takes',
  ),
  protocol: protocolFlags.protocol,
  model: textFlag('NAME', "for inference: the model (default: the server's only one)"),
  config: pathFlag("for ps, a server's configuration; for serving, the model's"),
  'message-name': textFlag('NAME', "for send-and-recv: the handler's name (default forward)"),
  only: namesFlag('make only these cases: names from "fuzz list" or their first parts, with commas between'),
  skip: namesFlag('the cases to leave out'),
  layers: namesFlag('the layers to vary, out of frame, message, tensor, input and server'),
  plain: switchFlag('use compression and checksums only in the cases that test them'),
};

export const caseFlags = {
  ...kindFlags,
  seed: countFlag('the same seed gives the same cases (default 1)', 0, Number.MAX_SAFE_INTEGER),
  count: countFlag(
    'how many cases (default 1000; a run that varies inputs goes on for its --duration)',
    1,
    2 ** 40,
  ),
  start: countFlag('the index of the first case (default 0)', 0, 2 ** 40),
};

async function examplesFrom(
  values: Values<typeof kindFlags>,
  schema: Schema | undefined,
): Promise<CaseOptions['examples']> {
  const { dialect, method, example, data, tensors, attachment } = values;
  if (example.length === 0 && (data ?? tensors ?? attachment) === undefined) return undefined;
  if (!schema && dialect !== 'inference')
    throw new UsageError('an example needs --proto, or --dialect inference');
  // On demand, since the code for schemas takes a while to load.
  const [{ examplesIn, examplesInJson }, { unaryMethods }, { declaredMethod }] = await Promise.all([
    import('./fuzz-examples.js'),
    import('../fuzz/dialects/proto.js'),
    import('../../services/inference/methods.js'),
  ]);
  const all = schema ? unaryMethods(schema) : [declaredMethod('ModelInfer')];
  const methods = method === undefined ? all : [methodIn(schema, method).method];
  const given = data === undefined ? [] : examplesInJson(await dataText(data), '--data', methods);
  const found = await examplesIn([...example, ...(tensors === undefined ? [] : [tensors])], methods, given);
  if (attachment === undefined) return found;
  const bytes = await bytesAt(attachment);
  return (found.length > 0 ? found : [{}]).map((each) => ({ ...each, attachment: bytes }));
}

export async function caseOptionsFrom(
  values: Values<typeof kindFlags> & SeedOptions,
): Promise<CaseOptions & SeedOptions> {
  const { dialect, protocol, method, model, signature, config, only, skip, plain, seed, count, start } =
    values;
  const schema = await schemaFrom(values);
  if (config !== undefined && dialect !== 'ps' && dialect !== 'serving')
    throw new UsageError('--config is for --dialect ps or serving');
  if (!schema && dialect === 'proto') throw new UsageError('--dialect proto needs --proto');
  if (method !== undefined) methodIn(schema, method);
  const sources = values.proto.filter((path) => path.endsWith('.proto') && existsSync(path));
  return {
    ...{ dialect, protocol, schema, method, model, only, skip, plain, seed, count, start },
    examples: await examplesFrom(values, schema),
    signature:
      signature === undefined
        ? undefined
        : parsedFile(signature, JSON.parse as (text: string) => CaseOptions['signature']),
    hints: sources.map((path) => decodeText(contentsOf(path))).join('\n'),
    layers: values.layers as FuzzLayer[] | undefined,
    messageName: values['message-name'],
    tables: dialect === 'ps' && config !== undefined ? parsedFile(config, parsePsConfig) : undefined,
    config: dialect === 'serving' && config !== undefined ? parsedFile(config, parseModelConfig) : undefined,
  };
}

export const targetFlags = {
  module: pathFlag('fuzz the default export of this JavaScript module, in place of a server'),
  timeout: durationFlag('how long a case may take before it counts as a hang (default 2s)'),
  'start-timeout': durationFlag('how long the server may take to start (default 30s)'),
  'allow-internal-errors': switchFlag(
    'count 2001, HTTP 500, INTERNAL and UNKNOWN as refusals, and not as bugs',
  ),
  tolerance: {
    value: 'SHARE',
    help: 'with --versus: how far their floats may differ (default 0.0001)',
    parse(text: string | undefined): number | undefined {
      if (text === undefined || (text.trim() !== '' && Number(text) >= 0))
        return text === undefined ? text : Number(text);
      throw new UsageError(`is ${show(text)}; it must be 0 or more, as in 1e-3`);
    },
  },
  ignore: namesFlag('with --versus: the parts of replies that may differ, as in message.serverName'),
  json: switchFlag('print JSON'),
};

export const TARGET_NOTE = `COMMAND, after "--", starts a server. It must listen on 127.0.0.1. Its port replaces {port} in COMMAND, and is also in $PORT.
To compare two servers, follow COMMAND with --versus and a second command.
The exit code is 1 if the target hung, crashed, had an internal error, accepted an invalid case or refused a valid one.`;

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
  const at = command.indexOf('--versus');
  const servers =
    at < 0 ? { command } : { command: command.slice(0, at), versus: { command: command.slice(at + 1) } };
  const {
    timeout: timeoutMs,
    'start-timeout': startTimeoutMs,
    'allow-internal-errors': allowInternalErrors,
  } = values;
  const { tolerance, ignore } = values;
  const options = { timeoutMs, startTimeoutMs, allowInternalErrors, tolerance, ignore };
  return [loaded?.default ?? servers, { ...options, isRefusal: loaded?.isRefusal }];
}
