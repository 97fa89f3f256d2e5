import { variableBytes, type Variable } from '../../core/tensor/variable.js';
import { writeAtomically } from '../../files/atomic-write.js';
import { openTensorFile, readTensors } from '../../files/tensor-file.js';
import { checkSendable } from '../../services/paddle/bulk.js';
import { fluidCalls, framesOf, psCalls, type PackedCall } from '../../services/paddle/call-frames.js';
import { encodeVariables } from '../../services/paddle/codec/multi-variable.js';
import { Tables } from '../../services/paddle/ps/tables.js';
import { INFERENCE, SEND_AND_RECV } from '../../services/paddle/services.js';
import { parseModelConfig } from '../../services/paddle/serving/config.js';
import { predictRequest } from '../../services/paddle/serving/method.js';
import { command, UsageError, type Values } from './command.js';
import {
  anyDtypeFlag,
  choiceFlag,
  countFlag,
  encodingFlags,
  listFlag,
  outputFlag,
  pathFlag,
  textFlag,
} from './flags.js';
import { denseTensors, parsedFile, tableOf } from './inputs.js';
import { printError, summarise, tensorsText } from './output.js';

const DIALECTS = ['fluid', 'send-and-recv', 'serving', 'ps'] as const;

const flags = {
  output: outputFlag('the file to write, or - for standard output (required)'),
  dialect: choiceFlag('NAME', DIALECTS, 'fluid (default), send-and-recv, serving or ps'),
  'message-name': textFlag('NAME', 'for send-and-recv: the handler to call (default forward)'),
  fetch: listFlag('NAME', 'for send-and-recv and serving: a variable wanted back; can be repeated'),
  config: pathFlag("for serving, the model's .prototxt; for ps, a server's configuration (required)"),
  table: textFlag('ID', "for ps: the table's id or name (required)"),
  servers: countFlag('for ps: how many servers there are (default 1)', 1, 65536),
  rank: countFlag('for ps: the server whose commands to write (default 0)', 0, 65535),
  ...encodingFlags,
  'any-dtype': anyDtypeFlag,
};

/** These dialects put many tensors in one call, so the file is read whole. */
async function wholeFileCalls(
  path: string,
  values: Values<typeof flags>,
): Promise<[ReadonlyMap<string, Variable>, Iterable<PackedCall>]> {
  const { dialect, config, table, fetch, 'any-dtype': anyDtype } = values;
  if (dialect === 'send-and-recv') {
    const variables = await readTensors(path, { onWarning: printError });
    const packed = encodeVariables(values['message-name'] ?? 'forward', variables, {
      recvNames: fetch,
      anyDtype,
    });
    return [variables, [{ method: SEND_AND_RECV, ...packed }]];
  }
  const tensors = await denseTensors(path);
  if (dialect === 'serving') {
    const model = config === undefined ? undefined : parsedFile(config, parseModelConfig);
    return [tensors, [{ method: INFERENCE, ...predictRequest({ inputs: tensors, fetch }, model, anyDtype) }]];
  }
  if (config === undefined || table === undefined)
    throw new UsageError('--dialect ps needs --config and --table');
  const tables = parsedFile(config, (text) => new Tables(text, values.servers ?? 1));
  return [tensors, psCalls(tensors, tables, tableOf(table), values.rank ?? 0, values['max-body-size'])];
}

export const encode = command({
  name: 'encode',
  summary: 'Write the request frames that would send the tensors in a file',
  operands: ['FILE'],
  flags,
  notes: `FILE is a tensor file, a model's folder, or the index of its shards.
The frames have ids from 1. A failure leaves the output file unchanged.
For ps, a tensor named "gradients" makes a push, a file with only "keys" makes a pull, and any other tensor sets values.`,
  examples: [['Write one SendVariable frame for each tensor.', 'encode model.safetensors -o calls.bin']],
  async run([path = ''], values) {
    const { output, dialect = 'fluid', compression, checksum } = values;
    const { 'max-body-size': maxBodySize, 'any-dtype': anyDtype } = values;
    const write = async (calls: Parameters<typeof framesOf>[0], sizes: readonly number[]): Promise<void> => {
      await writeAtomically(output, framesOf(calls, { maxBodySize, compression, checksum }));
      summarise(output, `encoded ${tensorsText(sizes)},`);
    };
    if (dialect !== 'fluid') {
      const [variables, calls] = await wholeFileCalls(path, values);
      await write(calls, Array.from(variables.values(), variableBytes));
      return;
    }
    const file = await openTensorFile(path, { onWarning: printError });
    try {
      await checkSendable(file.entries, maxBodySize, anyDtype);
      const sizes = file.entries.map(({ byteLength }) => byteLength);
      await write(fluidCalls(file.entries, anyDtype), sizes);
    } finally {
      await file.close();
    }
  },
});
