import { existsSync } from 'node:fs';
import { TensorwireError } from '../../core/errors.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { printable, show } from '../../core/text.js';
import { writeTensors } from '../../files/tensor-file.js';
import { isStrings, type ServingValue } from '../../services/paddle/codec/serving-tensor.js';
import { SERVING_BODY_SIZE, ServingClient } from '../../services/paddle/serving/client.js';
import { parseModelConfig, type ServingInput } from '../../services/paddle/serving/config.js';
import type { Prediction } from '../../services/paddle/serving/method.js';
import { ADDRESS_NOTE, channelFlags, clientFrom } from './client-flags.js';
import { command, UsageError } from './command.js';
import { anyDtypeFlag, formatFlag, listFlag, pathFlag, sizeFlag } from './flags.js';
import { denseTensors, parsedFile } from './inputs.js';
import { countText, print, summarise } from './output.js';

function split(pair: string): [string | undefined, string] {
  const [, alias, rest = pair] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
  return [alias, rest];
}

async function inputsFrom(
  files: readonly string[],
  texts: readonly string[],
): Promise<Map<string, ServingInput>> {
  const inputs = new Map<string, ServingInput>();
  const add = (alias: string, input: ServingInput): void => {
    if (inputs.has(alias)) throw new UsageError(`the input ${show(alias)} is given twice`);
    inputs.set(alias, input);
  };
  for (const word of files) {
    const [alias, path] = existsSync(word) ? [undefined, word] : split(word);
    const tensors = await denseTensors(path);
    if (alias !== undefined && tensors.size !== 1)
      throw new UsageError(`${printable(word)} names one input, but the file has ${tensors.size} tensors`);
    for (const [name, tensor] of tensors) add(alias ?? name, tensor);
  }
  const strings = new Map<string, string[]>();
  for (const [alias, text] of texts.map(split)) {
    if (alias === undefined) throw new UsageError(`--text is ${show(text)}; it must be ALIAS=TEXT`);
    strings.set(alias, [...(strings.get(alias) ?? []), text]);
  }
  for (const entry of strings) add(...entry);
  if (inputs.size === 0) throw new UsageError('missing FILE or --text');
  return inputs;
}

/** With several models, each name starts with its engine's. */
function namedOutputs({ models }: Prediction): [string, ServingValue][] {
  return models.flatMap(({ engineName, outputs }, index) =>
    Array.from(outputs, ([alias, value]): [string, ServingValue] => [
      models.length > 1 ? `${engineName || index}/${alias}` : alias,
      value,
    ]),
  );
}

export const predict = command({
  name: 'predict',
  summary: 'Make one call to Paddle Serving, with inputs from tensor files',
  operands: ['ADDRESS', '[FILE]...'],
  flags: {
    config: pathFlag("the model's .prototxt, to check and order the inputs by"),
    text: listFlag('ALIAS=TEXT', 'a string input; repeat it for a batch'),
    fetch: listFlag('ALIAS', 'an output wanted (default: all); can be repeated'),
    output: { ...pathFlag('save the outputs to this tensor file'), short: 'o' },
    format: formatFlag,
    'any-dtype': anyDtypeFlag,
    ...channelFlags,
    'max-body-size': sizeFlag('the largest frame (default 512MiB)', SERVING_BODY_SIZE),
  },
  notes: `${ADDRESS_NOTE}\nFILE is a tensor file, a model's folder, or the index of its shards.\nA tensor's name is its alias. ALIAS=FILE names the one tensor in a file.`,
  async run([address = '', ...files], values) {
    const { output, format } = values;
    const config = values.config === undefined ? undefined : parsedFile(values.config, parseModelConfig);
    const inputs = await inputsFrom(files, values.text);
    const client = clientFrom(
      values,
      (options) => new ServingClient(address, { ...options, config, anyDtype: values['any-dtype'] }),
    );
    const outputs = namedOutputs(
      await client.predict(inputs, { fetch: values.fetch }).finally(client.close.bind(client)),
    );
    if (output === undefined) {
      for (const [name, value] of outputs)
        print(`${printable(name)}: ${isStrings(value) ? show(value.data) : value.toString()}`);
      return;
    }
    const [strings] = outputs.find(([, value]) => isStrings(value)) ?? [];
    if (strings !== undefined)
      throw new TensorwireError('UNSUPPORTED', `${output} cannot hold ${show(strings)}: it is strings`);
    await writeTensors(output, outputs as [string, Tensor][], { format });
    summarise(output, `saved ${countText(outputs.length, 'output')}`);
  },
});
