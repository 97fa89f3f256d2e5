import { asError, type TensorwireError } from '../../core/errors.js';
import { variableBytes } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import { formatToWrite } from '../../files/formats.js';
import { isStandardOutput } from '../../files/streams.js';
import { writeTensors } from '../../files/tensor-file.js';
import { getAll } from '../../services/paddle/bulk.js';
import { VariableClient } from '../../services/paddle/variable-client.js';
import type { StoreCallOptions } from '../../services/store/client/lease.js';
import { DEFAULT_MODEL } from '../../services/store/manifest.js';
import { ADDRESS_NOTE, protocolFlags } from './client-flags.js';
import { command } from './command.js';
import { formatFlag, outputFlag, switchFlag } from './flags.js';
import { rateText, sum, summarise, tensorsText, withProgress, type Progress } from './output.js';
import { explained, lacksStore, modelFlag, versionFlag, withStore } from './store-flags.js';

interface Fetched {
  readonly sizes: readonly number[];
  /** Which version it was, if the server has versions. */
  readonly of: string;
}

const isServersFault = ({ endpoint, code }: TensorwireError): boolean =>
  endpoint !== undefined || code === 'NOT_FOUND' || code === 'BAD_CHECKSUM';

export const get = command({
  name: 'get',
  summary: 'Fetch a model, or some of its tensors, into a file',
  operands: ['ADDRESS', '[NAME]...'],
  flags: {
    output: outputFlag('the file to write, a FOLDER/ for shards, or - for standard output (required)'),
    model: modelFlag('the model to fetch (default: the one named "default")'),
    version: versionFlag('the version to fetch (default: the latest)'),
    format: formatFlag,
    ...protocolFlags,
    checksum: switchFlag('verify a CRC32C of each tensor'),
    'any-dtype': switchFlag('has no effect, since get takes every dtype'),
  },
  notes: `${ADDRESS_NOTE}
With no NAME it takes every tensor. In a NAME, * stands for any characters.
All tensors come from one version, on the first server that has them. A failure leaves the output file unchanged.
A server with no store, such as Paddle's, needs each NAME in full.`,
  examples: [
    ['Save the latest version of the model gpt2.', 'get 127.0.0.1:8000 --model gpt2 -o copy.safetensors'],
    ['Save only its biases.', "get 127.0.0.1:8000 '*.bias' --model gpt2 -o biases.safetensors"],
  ],
  async run([address = '', ...names], values) {
    const { output, model, version } = values;
    const format = formatToWrite(output, values.format);
    await withStore(address, values, async (client) => {
      const fromStore = async (server: string | undefined, onProgress: Progress): Promise<Fetched> => {
        const options = { server, version, names: names.length > 0 ? names : undefined, format, onProgress };
        const pulled = await client.pullFile(model ?? DEFAULT_MODEL, output, options);
        const sizes = pulled.tensors.map(({ byteLength }) => byteLength);
        return { sizes, of: `, of version ${pulled.version} of ${show(pulled.model)}` };
      };
      const fromFluid = async (server: string | undefined, onProgress: Progress): Promise<Fetched> => {
        let done = 0;
        const variables = await getAll(new VariableClient(client), names, server, (variable) => {
          onProgress((done += variableBytes(variable)));
        });
        await writeTensors(output, variables, { format });
        return { sizes: Array.from(variables.values(), variableBytes), of: '' };
      };

      let begun = false;
      const fetchFrom = async ({ server }: StoreCallOptions, alone: boolean): Promise<void> => {
        const { result, seconds } = await withProgress('fetching', (onProgress) =>
          fromStore(server, (done, total) => {
            begun = true;
            onProgress(done, total);
          }).catch((thrown: unknown) => {
            const plain = names.length > 0 && (model ?? version) === undefined;
            if (plain && lacksStore(asError(thrown))) return fromFluid(server, onProgress);
            throw explained(asError(thrown), 'so it gives only variables by name');
          }),
        );
        const from = alone ? '' : `, from ${server ?? ''}`;
        const rate = rateText(sum(result.sizes), seconds);
        summarise(output, `fetched ${tensorsText(result.sizes)}${result.of}${from}, at ${rate}`);
      };
      // What has gone to standard output cannot be taken back.
      await client.onFirst(
        {},
        fetchFrom,
        (error) => !isServersFault(error) || (begun && isStandardOutput(output)),
      );
    });
  },
});
