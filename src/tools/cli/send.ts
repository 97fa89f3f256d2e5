import type { TensorwireError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import { openTensorFile } from '../../files/tensor-file.js';
import { missedServers } from '../../rpc/client/server-failures.js';
import { checkSendable, sendEntries } from '../../services/paddle/bulk.js';
import { VariableClient } from '../../services/paddle/variable-client.js';
import { PushError } from '../../services/store/client/push.js';
import { DEFAULT_MODEL } from '../../services/store/manifest.js';
import { ADDRESS_NOTE, protocolFlags } from './client-flags.js';
import { command } from './command.js';
import { countFlag, switchFlag } from './flags.js';
import { print, printError, rateText, sum, tensorsText, withProgress } from './output.js';
import { explained, lacksStore, modelFlag, withStore } from './store-flags.js';

export const send = command({
  name: 'send',
  summary: 'Push a model or a file of tensors to one or more servers',
  operands: ['ADDRESS', 'FILE_OR_FOLDER'],
  flags: {
    model: modelFlag('the model to push to; its new version has only these tensors'),
    merge: switchFlag("keep the model's other tensors, as is always done without --model"),
    'expect-version': countFlag(
      'fail unless this is the latest version; 0 means that the model is new',
      0,
      Number.MAX_SAFE_INTEGER,
    ),
    'any-dtype': switchFlag(
      "for a server with no store: allow dtypes that Paddle's reader refuses, such as float16",
    ),
    ...protocolFlags,
    checksum: switchFlag('have the server verify a CRC32C of each tensor'),
  },
  notes: `${ADDRESS_NOTE}
Without --model the tensors are added to the model named "default", which Paddle Fluid's clients see as variables.
A server with no store, such as Paddle's, gets them one by one, and each must fit its body limit.`,
  examples: [
    [
      'Push a file as the next version of the model gpt2.',
      'send 127.0.0.1:8000 model.safetensors --model gpt2',
    ],
    ["Push a model's folder to two servers.", 'send list://10.0.0.1:8000,10.0.0.2:8000 gpt2/ --model gpt2'],
  ],
  run: ([address = '', path = ''], values) =>
    withStore(address, values, async (client) => {
      const { model, merge, 'expect-version': expectedVersion, 'any-dtype': anyDtype } = values;
      const file = await openTensorFile(path, { onWarning: printError });
      const sizes = file.entries.map(({ byteLength }) => byteLength);
      const versions = new Map<string, number | undefined>();
      const failures = new Map<string, TensorwireError>();
      const { seconds } = await withProgress('sending', async (onProgress) => {
        const options = { merge: merge || model === undefined, expectedVersion, onProgress };
        const { outcomes } = await client
          .pushFile(model ?? DEFAULT_MODEL, file, options)
          .catch((thrown: unknown) => {
            if (thrown instanceof PushError) return thrown;
            throw thrown;
          });
        const fluid: string[] = [];
        for (const { server, version, error } of outcomes) {
          if (error === undefined) versions.set(server, version);
          else if (lacksStore(error) && (model ?? expectedVersion) === undefined) fluid.push(server);
          else failures.set(server, explained(error, 'which --model and --expect-version need'));
        }
        if (fluid.length === 0) return;
        let sent = 0;
        const onSent = (bytes: number): void => {
          onProgress((sent += bytes), total);
        };
        const total = sum(sizes);
        const missed = await checkSendable(file.entries, values['max-body-size'], anyDtype).then(
          () => sendEntries(new VariableClient(client, { anyDtype }), file.entries, fluid, onSent),
          (refusal: unknown) => new Map(fluid.map((server) => [server, refusal as TensorwireError])),
        );
        for (const server of fluid) {
          const error = missed.get(server);
          if (error) failures.set(server, error);
          else versions.set(server, undefined);
        }
      }).finally(() => file.close());

      const asVersion = (version: number | undefined): string =>
        version === undefined ? 'as variables' : `as version ${version} of ${show(model ?? DEFAULT_MODEL)}`;
      const several = versions.size + failures.size > 1;
      if (failures.size > 0) {
        const error = missedServers(versions.size, failures);
        const reached = Array.from(
          versions,
          ([server, version]) => `; ${server} has it ${asVersion(version)}`,
        );
        throw Object.assign(error, { message: error.message + reached.join('') });
      }
      const where = several ? `to each of ${versions.size} servers` : asVersion([...versions.values()][0]);
      print(`sent ${tensorsText(sizes)}, ${where}, at ${rateText(sum(sizes), seconds)}`);
      if (several) for (const [server, version] of versions) print(`  ${server}  ${asVersion(version)}`);
    }),
});
