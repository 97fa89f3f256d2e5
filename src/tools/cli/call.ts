import { headingOf } from '../../core/tensor/variable.js';
import { jsonText, show } from '../../core/text.js';
import { writeAtomically } from '../../files/atomic-write.js';
import { isStandardOutput } from '../../files/streams.js';
import { writeTensors } from '../../files/tensor-file.js';
import { ADDRESS_NOTE } from './client-flags.js';
import { command } from './command.js';
import { formatFlag, pathFlag } from './flags.js';
import { print, printError } from './output.js';
import { prepareCall, requestFlags } from './request-flags.js';

export const call = command({
  name: 'call',
  summary: 'Call any method of a brpc service, with JSON in and out',
  operands: ['ADDRESS', 'SERVICE.METHOD'],
  flags: {
    output: { ...pathFlag("where to save the reply's tensors, or else its attachment"), short: 'o' },
    format: formatFlag,
    ...requestFlags,
  },
  notes: `${ADDRESS_NOTE}
The reply's message goes to standard output in protobuf's standard JSON, and all else about it to stderr.`,
  async run([address = '', method = ''], values) {
    const { output, format } = values;
    const { channel, responseType, send } = await prepareCall(address, method, values);
    const { message, attachment, tensors, userFields } = await send().finally(channel.close.bind(channel));
    if (output === undefined || !isStandardOutput(output)) print(jsonText(responseType.toJson(message), 2));
    for (const [key, value] of userFields) printError(`user field ${show(key)}: ${show(value)}`);
    if (output !== undefined) {
      await (tensors.size > 0
        ? writeTensors(output, tensors, { format })
        : writeAtomically(output, [attachment]));
      return;
    }
    for (const [name, tensor] of tensors)
      printError(`tensor ${show(name)}: ${headingOf(tensor)} (-o FILE saves it)`);
    if (attachment.length > 0) printError(`an attachment of ${attachment.length} bytes (-o FILE saves it)`);
  },
});
