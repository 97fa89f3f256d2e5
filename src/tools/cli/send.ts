import { setImmediate } from 'node:timers/promises';
import type { TensorwireError } from '../../core/errors.js';
import { openTensorFile } from '../../files/tensor-file.js';
import { checkSendable, everyServer, sendEntries } from '../../services/paddle/bulk.js';
import { VariableClient } from '../../services/paddle/variable-client.js';
import { ADDRESS_NOTE, channelFlags, clientFrom } from './client-flags.js';
import { command } from './command.js';
import { anyDtypeFlag } from './flags.js';
import { print, printError, rateText, sum, tensorsText, withProgress } from './output.js';

export const send = command({
  name: 'send',
  summary: 'Push every tensor in a file to every server of an address',
  operands: ['ADDRESS', 'FILE'],
  flags: { 'any-dtype': anyDtypeFlag, ...channelFlags },
  notes: `${ADDRESS_NOTE}\nEvery server gets every tensor, whatever --load-balancer says.\nA server has a body limit of its own, which must allow the largest tensor.`,
  async run([address = '', path = ''], values) {
    const reported: TensorwireError[] = [];
    const client = clientFrom(
      values,
      (options) =>
        new VariableClient(address, {
          ...options,
          loadBalancer: undefined,
          anyDtype: values['any-dtype'],
          onError: (error) => reported.push(error),
        }),
    );
    const file = await openTensorFile(path, { onWarning: printError });
    try {
      const { entries } = file;
      await checkSendable(entries, values['max-body-size'], values['any-dtype']);
      const sizes = entries.map(({ byteLength }) => byteLength);
      const servers = await everyServer(client);
      // `onError` hears late. Before any call it hears only of a name that does not resolve, or of a bad line.
      await setImmediate();
      const leftOut = new Map(reported.map((error) => [String(error.value), error]));
      const seconds = await withProgress(
        'sending',
        () => client.traffic.sentBytes,
        sum(sizes) * servers.length,
        () => sendEntries(client, entries, servers, leftOut),
      );
      const each = servers.length > 1 ? `, to each of ${servers.length} servers` : '';
      print(`sent ${tensorsText(sizes)}${each}, at ${rateText(sum(sizes), seconds)}`);
    } finally {
      client.close();
      await file.close();
    }
  },
});
