import { asError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import { ADDRESS_NOTE, protocolFlags } from './client-flags.js';
import { command, UsageError } from './command.js';
import { print } from './output.js';
import { explained, modelFlag, versionFlag, withStore } from './store-flags.js';

export const rm = command({
  name: 'rm',
  summary: 'Delete a model, or one of its versions, from one or more servers',
  operands: ['ADDRESS'],
  flags: {
    model: modelFlag('the model to delete (required)'),
    version: versionFlag('delete only this version (default: all)'),
    ...protocolFlags,
  },
  notes: ADDRESS_NOTE,
  examples: [['Delete version 3 of the model gpt2.', 'rm 127.0.0.1:8000 --model gpt2 --version 3']],
  async run([address = ''], values) {
    const { model, version } = values;
    if (model === undefined) throw new UsageError('--model is required: it names the model to delete');
    await withStore(address, values, (client) =>
      client
        .delete(model, { version })
        .catch((thrown: unknown) => Promise.reject(explained(asError(thrown), 'so it has no models'))),
    );
    print(`deleted ${version === undefined ? '' : `version ${version} of `}${show(model)}`);
  },
});
