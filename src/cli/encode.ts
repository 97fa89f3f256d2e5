import { writeAtomically } from '../files/atomic-write.js';
import { openTensorFile } from '../files/tensor-file.js';
import { checkSendable } from '../paddle/bulk.js';
import { sendFrames } from '../paddle/send-frames.js';
import { command } from './command.js';
import { anyDtypeFlag, encodingFlags, outputFlag } from './flags.js';
import { countText, printError, sizeText, summarise } from './output.js';

export const encode = command({
  name: 'encode',
  summary: 'Write the SendVariable request frames for every tensor in a file',
  operands: ['FILE'],
  flags: {
    output: outputFlag('the file to write, or - for standard output (required)'),
    ...encodingFlags,
    'any-dtype': anyDtypeFlag,
  },
  notes:
    'The frames are what a client would send, with ids from 1. After a failure the output file is as it was.',
  async run(
    [path = ''],
    { output, 'max-body-size': maxBodySize, 'any-dtype': anyDtype, compression, checksum },
  ) {
    const file = await openTensorFile(path, { onWarning: printError });
    try {
      const { entries } = file;
      await checkSendable(entries, maxBodySize, anyDtype);
      await writeAtomically(output, sendFrames(entries, { anyDtype, maxBodySize, compression, checksum }));
      const total = entries.reduce((sum, entry) => sum + entry.byteLength, 0);
      summarise(output, `encoded ${countText(entries.length, 'tensor')}, ${sizeText(total)},`);
    } finally {
      await file.close();
    }
  },
});
