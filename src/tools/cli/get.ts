import { variableBytes, type Variable } from '../../core/tensor/variable.js';
import { formatToWrite } from '../../files/formats.js';
import { writeTensors } from '../../files/tensor-file.js';
import { everyServer, getFromOne } from '../../services/paddle/bulk.js';
import { VariableClient } from '../../services/paddle/variable-client.js';
import { ADDRESS_NOTE, channelFlags, clientFrom } from './client-flags.js';
import { command } from './command.js';
import { formatFlag, outputFlag, switchFlag } from './flags.js';
import { rateText, sum, summarise, tensorsText, withProgress } from './output.js';

export const get = command({
  name: 'get',
  summary: 'Fetch variables from a server into a file',
  operands: ['ADDRESS', 'NAME...'],
  flags: {
    output: outputFlag('the file to write, or - for standard output (required)'),
    format: formatFlag,
    ...channelFlags,
    'any-dtype': switchFlag(
      'accepted as in send; get takes every dtype, such as float16, with or without it',
    ),
  },
  notes: `${ADDRESS_NOTE}\nAll variables come from the first server that gives them all, whatever --load-balancer says.\nIf any variable cannot be fetched or saved, the file is left as it was.`,
  async run([address = '', ...names], values) {
    const format = formatToWrite(values.output, values.format);
    const client = clientFrom(
      values,
      (options) => new VariableClient(address, { ...options, loadBalancer: undefined }),
    );
    let variables = new Map<string, Variable>();
    let source: string | undefined;
    try {
      const servers = await everyServer(client);
      const seconds = await withProgress(
        'fetching',
        () => client.traffic.receivedBytes,
        undefined,
        async () => {
          ({ server: source, variables } = await getFromOne(client, names, servers));
        },
      );
      await writeTensors(values.output, variables, { format });
      const sizes = Array.from(variables.values(), variableBytes);
      const from = servers.length > 1 ? `, from ${source ?? ''}` : '';
      summarise(values.output, `fetched ${tensorsText(sizes)}${from}, at ${rateText(sum(sizes), seconds)}`);
    } finally {
      client.close();
    }
  },
});
