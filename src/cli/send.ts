import { openTensorFile } from '../files/tensor-file.js';
import { checkSendable, sendEntries } from '../paddle/bulk.js';
import { VariableClient } from '../paddle/variable-client.js';
import { ADDRESS_NOTE, channelFlags, clientFrom } from './client-flags.js';
import { command } from './command.js';
import { anyDtypeFlag } from './flags.js';
import { countText, print, printError, rateText, sizeText, withProgress } from './output.js';

export const send = command({
  name: 'send',
  summary: 'Push every tensor in a file to a server',
  operands: ['ADDRESS', 'FILE'],
  flags: { 'any-dtype': anyDtypeFlag, ...channelFlags },
  notes: `${ADDRESS_NOTE}\nThe server has a body limit of its own, which must allow the largest tensor.`,
  async run([address = '', path = ''], values) {
    const client = clientFrom(
      values,
      (options) => new VariableClient(address, { ...options, anyDtype: values['any-dtype'] }),
    );
    const file = await openTensorFile(path, { onWarning: printError });
    try {
      const { entries } = file;
      await checkSendable(entries, values['max-body-size'], values['any-dtype']);
      const total = entries.reduce((sum, entry) => sum + entry.byteLength, 0);
      const seconds = await withProgress(
        'sending',
        () => client.traffic.sentBytes,
        total,
        () => sendEntries(client, entries),
      );
      print(
        `sent ${countText(entries.length, 'tensor')}, ${sizeText(total)}, at ${rateText(total, seconds)}`,
      );
    } finally {
      client.close();
      await file.close();
    }
  },
});
