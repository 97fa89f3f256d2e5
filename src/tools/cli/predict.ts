import { isUtf8 } from 'node:buffer';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { jsonText, printable, show } from '../../core/text.js';
import { writeAtomically } from '../../files/atomic-write.js';
import { writeTensors } from '../../files/tensor-file.js';
import { typeText } from '../../schema/signature.js';
import { integerOf } from '../../schema/json-scalars.js';
import { BytesTensor } from '../../services/inference/bytes-tensor.js';
import { InferenceClient, type ModelMetadata } from '../../services/inference/client/client.js';
import type { Parameter } from '../../services/inference/messages.js';
import type { Value } from '../../services/inference/values.js';
import { isStrings } from '../../services/paddle/codec/serving-tensor.js';
import { SERVING_BODY_SIZE, ServingClient } from '../../services/paddle/serving/client.js';
import { parseModelConfig } from '../../services/paddle/serving/config.js';
import type { Prediction } from '../../services/paddle/serving/method.js';
import { ADDRESS_NOTE, clientFrom, protocolFlags } from './client-flags.js';
import { columns, command, UsageError, type Values } from './command.js';
import { anyDtypeFlag, formatFlag, listFlag, pathFlag, sizeFlag, switchFlag, textFlag } from './flags.js';
import { parsedFile } from './inputs.js';
import { nestedJson, tensorJson } from './json-tensors.js';
import { countText, print, printPaced, summarise } from './output.js';
import { inputFlags, modelInputs, pairOf, servingInputs } from './predict-inputs.js';

const flags = {
  model: textFlag('NAME', 'the model to call; with no inputs, print its signature'),
  version: textFlag('NAME', "the model's version (default: the server's choice)"),
  ...inputFlags,
  parameter: listFlag('KEY=VALUE', 'a request parameter: a number, true, false or text; can be repeated'),
  stream: switchFlag('print each reply of a model that streams them (a decoupled model)'),
  fetch: listFlag('NAME', 'an output wanted (default: all); can be repeated'),
  json: switchFlag('print JSON, with every element'),
  output: { ...pathFlag('save the outputs to this tensor file, or a single string as it is'), short: 'o' },
  format: formatFlag,
  config: pathFlag("for Paddle Serving: the model's .prototxt, to name and check the inputs by"),
  'any-dtype': anyDtypeFlag,
  ...protocolFlags,
  protocol: {
    ...protocolFlags.protocol,
    help: 'grpc (default), http, baidu_std (default for Serving), or another that "call" has',
  },
  'max-body-size': sizeFlag('the largest frame (default 512MiB)', SERVING_BODY_SIZE),
};

type Flags = Values<typeof flags>;
type Outputs = readonly (readonly [name: string, value: Value])[];

function refuse(values: Flags, names: readonly (keyof Flags)[], reason: string): void {
  const given = names.find((name) => ![values[name]].flat().every((value) => (value ?? false) === false));
  if (given !== undefined) throw new UsageError(`--${given} ${reason}`);
}

function parameterOf(pair: string): [string, Parameter] {
  const [key, text] = pairOf('parameter', 'KEY=VALUE', pair);
  if (text === 'true' || text === 'false') return [key, text === 'true'];
  if (/^-?\d+$/.test(text)) return [key, integerOf(text)];
  if (/^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(text)) return [key, Number(text)];
  return [key, /^"(.*)"$/s.exec(text)?.[1] ?? text];
}

function valueJson(name: string, value: Value): string {
  if (!(value instanceof BytesTensor)) return tensorJson(value);
  if (!value.values.every((bytes) => isUtf8(bytes)))
    throw new TensorwireError(
      'UNSUPPORTED',
      `JSON cannot hold ${show(name)}, which is not UTF-8; save it with -o`,
    );
  const texts = value.texts();
  return nestedJson(value.shape, (index) => jsonText(texts[index]));
}

function outputsText(outputs: Outputs, json: boolean): string {
  if (json)
    return `{${outputs.map(([name, value]) => `${jsonText(name)}:${valueJson(name, value)}`).join()}}`;
  const textOf = (value: Value): string =>
    value instanceof BytesTensor
      ? `[${value
          .texts()
          .map((text) => `"${printable(text)}"`)
          .join(', ')}]`
      : value.toString();
  return outputs.map(([name, value]) => `${printable(name)}: ${textOf(value)}`).join('\n');
}

async function deliver(outputs: Outputs, { output, format, json }: Flags): Promise<void> {
  if (output === undefined) {
    print(outputsText(outputs, json));
    return;
  }
  const [name, strings] = outputs.find(([, value]) => value instanceof BytesTensor) ?? [];
  if (!(strings instanceof BytesTensor)) {
    await writeTensors(output, outputs as [string, Tensor][], { format });
  } else if (outputs.length === 1 && strings.size === 1) {
    const contents = new IOBuf();
    contents.appendRef(strings.values[0] as Uint8Array);
    await writeAtomically(output, [contents]);
  } else {
    const rule = 'it is strings, of which only a single one can be saved; --json prints them all';
    throw new TensorwireError('UNSUPPORTED', `${output} cannot hold ${show(name)}: ${rule}`);
  }
  summarise(output, `saved ${countText(outputs.length, 'output')}`);
}

function signatureText({ name, versions, platform, inputs, outputs }: ModelMetadata): string {
  const section = (title: string, tensors: ModelMetadata['inputs']): string => {
    const rows = Object.entries(tensors).map(([key, type]) => [printable(key), typeText(type)] as const);
    return rows.length === 0 ? `${title}: none` : `${title}:\n${columns(rows)}`;
  };
  const about = [name, versions.length > 0 && `version ${versions.join(', ')}`, platform].filter(Boolean);
  return [printable(about.join('; ')), section('Inputs', inputs), section('Outputs', outputs)].join('\n');
}

async function callModel(
  client: InferenceClient,
  model: string,
  files: readonly string[],
  values: Flags,
): Promise<void> {
  const { version, fetch: outputs, json } = values;
  const options = { version, outputs, parameters: Object.fromEntries(values.parameter.map(parameterOf)) };
  const inputs = await modelInputs(files, values, () => client.modelMetadata(model, { version }));
  if (!values.stream) {
    await deliver([...(await client.infer(model, inputs, options)).outputs], values);
    return;
  }
  for await (const reply of client.inferStream(model, inputs, options))
    if (!(await printPaced(outputsText([...reply.outputs], json)))) break;
}

async function describe(client: InferenceClient, { model, version, json }: Flags): Promise<void> {
  if (model !== undefined) {
    const metadata = await client.modelMetadata(model, { version });
    print(json ? jsonText(metadata) : signatureText(metadata));
    return;
  }
  const models = await client.listModels();
  if (json) print(jsonText(models));
  else
    for (const each of models)
      print(printable([each.name, each.version, each.state, each.reason].join(' ').trim()));
}

/** With several models, each name starts with its engine's. */
function namedOutputs({ models }: Prediction): Outputs {
  return models.flatMap(({ engineName, outputs }, index) =>
    Array.from(outputs, ([alias, value]): [string, Value] => [
      models.length > 1 ? `${engineName || index}/${alias}` : alias,
      isStrings(value) ? BytesTensor.from(value.data, value.dims) : value,
    ]),
  );
}

async function callServing(address: string, files: readonly string[], values: Flags): Promise<void> {
  const config = values.config === undefined ? undefined : parsedFile(values.config, parseModelConfig);
  const inputs = await servingInputs(files, values.text);
  if (inputs.size === 0) throw new UsageError('missing FILE or --text');
  const client = clientFrom(
    values,
    (options) => new ServingClient(address, { ...options, config, anyDtype: values['any-dtype'] }),
  );
  const prediction = await client
    .predict(inputs, { fetch: values.fetch })
    .catch((thrown: unknown) => {
      throw config ? thrown : inContext('with no --model, this calls Paddle Serving', asError(thrown));
    })
    .finally(client.close.bind(client));
  await deliver(namedOutputs(prediction), values);
}

export const predict = command({
  name: 'predict',
  summary: "Call a model on Triton or Paddle Serving, or list a server's models",
  operands: ['ADDRESS', '[FILE]...'],
  flags,
  notes: `${ADDRESS_NOTE}
With --model it speaks the Open Inference Protocol, and inputs with no --model go to Paddle Serving.
With neither, it lists the models.
FILE is a tensor file, a model's folder, or the index of its shards.
Each tensor goes to the input of the same name. NAME=FILE gives a file's only tensor to the input NAME.`,
  examples: [
    ["Print a model's inputs and outputs.", 'predict 127.0.0.1:8001 --model add'],
    ['Call it.', 'predict 127.0.0.1:8001 --model add -d \'{"a": [1, 2], "b": [3, 4]}\''],
  ],
  async run([address = '', ...files], values) {
    const { model } = values;
    const hasInputs =
      files.length + values.text.length + values.bytes.length > 0 || values.data !== undefined;
    if (model === undefined)
      refuse(values, ['version', 'data', 'bytes', 'parameter', 'stream'], 'needs --model');
    else refuse(values, ['config', 'any-dtype'], 'is for Paddle Serving, and cannot go with --model');
    if (values.output !== undefined)
      refuse(values, ['json', 'stream'], 'prints, and cannot go with --output');
    if (model === undefined && (hasInputs || values.config !== undefined))
      return callServing(address, files, values);
    if (!hasInputs)
      refuse(
        values,
        ['output', 'fetch', 'parameter', 'stream'],
        'needs inputs: FILE, --data, --text or --bytes',
      );
    const client = clientFrom(values, (options) => new InferenceClient(address, options));
    const work =
      model !== undefined && hasInputs ? callModel(client, model, files, values) : describe(client, values);
    await work.finally(client.close.bind(client));
  },
});
