import { inContext, TensorwireError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import { formatToWrite } from '../../files/formats.js';
import { isStandardInput, isStandardOutput } from '../../files/streams.js';
import { disposeFrame } from '../../protocol/baidu-std/wire/frame-parser.js';
import { DEFAULT_BODY_SIZE, MAX_BODY_SIZE } from '../../protocol/limits.js';
import { isVariable } from '../capture/dialects.js';
import { explain } from '../capture/explain.js';
import { Extraction } from '../capture/extraction.js';
import { frameJson } from '../capture/frame-json.js';
import { frameText } from '../capture/frame-text.js';
import { readCapture } from '../capture/read-capture.js';
import { StoreTransfers } from '../capture/store-transfers.js';
import { command, ReportedFailure, UsageError } from './command.js';
import { formatFlag, pathFlag, sizeFlag, switchFlag } from './flags.js';
import { countText, printError, printPaced, summarise } from './output.js';
import { schemaFlags, schemaFrom } from './schema-flags.js';

export const decode = command({
  name: 'decode',
  summary: 'Print the calls and tensors in captured brpc, HTTP or gRPC traffic',
  operands: ['[FILE]'],
  flags: {
    replies: pathFlag("the server's side of the same connection, to pair with the calls in FILE"),
    json: switchFlag('print one JSON object for each frame'),
    extract: pathFlag('save the tensors to this file, or one file each if it is a folder or ends with /'),
    format: formatFlag,
    ...schemaFlags,
    'strict-lod': switchFlag('refuse a LoD that does not add up to the rows of its tensor'),
    'max-body-size': sizeFlag('the largest frame to accept (default: any that brpc can send)', MAX_BODY_SIZE),
  },
  notes: `FILE is a pcap or pcapng capture, raw bytes, an rpc_dump file, or hex from Wireshark, tcpdump, gdb or a program.
It may be compressed with gzip, zstd or LZ4. With no FILE, or with -, standard input is read.
Bad bytes and gaps are reported on stderr, after the good frames before them, and make the exit code 1.`,
  examples: [
    ['Print the calls in a capture, with their messages as JSON.', 'decode calls.pcap --proto echo.proto'],
    ['Save the tensors that the calls carried.', 'decode calls.pcap --extract tensors.safetensors'],
  ],
  async run([given], values) {
    const { replies, json, extract, format, 'strict-lod': strictLod, 'max-body-size': maxBodySize } = values;
    if (given === undefined && process.stdin.isTTY) throw new UsageError('missing FILE; give - to paste hex');
    const paths = [given ?? '-', ...(replies === undefined ? [] : [replies])];
    if (paths.filter(isStandardInput).length > 1)
      throw new UsageError('FILE and --replies cannot both be standard input');
    if (extract !== undefined) formatToWrite(extract, format);
    const extraction = extract === undefined ? undefined : new Extraction();
    const quiet = extract !== undefined && isStandardOutput(extract);
    // A few captured bytes may not inflate to more than a server would allow them by default.
    const limits = {
      maxBodySize,
      maxDecompressedSize: maxBodySize === MAX_BODY_SIZE ? DEFAULT_BODY_SIZE : maxBodySize,
    };
    const schema = await schemaFrom(values);
    const transfers = new StoreTransfers();
    let readerLeft = false;
    let frames = 0;
    let faults = 0;
    for await (const finding of readCapture(paths, limits)) {
      if (finding.type !== 'frame') {
        printError(finding.type === 'note' ? finding.text : finding.error.message);
        faults += Number(finding.type === 'fault');
        continue;
      }
      frames++;
      const explained = explain(finding, transfers, strictLod, schema);
      readerLeft = !quiet && !(await printPaced(json ? frameJson(explained) : frameText(explained)));
      if (explained.error) {
        printError(
          inContext(`${finding.origin.path}: the frame at byte ${finding.frame.offset}`, explained.error)
            .message,
        );
        faults++;
      }
      disposeFrame(finding.frame);
      for (const [name, variable] of explained.variables) {
        if (!isVariable(variable)) {
          if (extraction)
            printError(`${show(name)} is strings, which no tensor file holds, so it is not extracted`);
        } else if (extraction) {
          extraction.add(name, variable);
        } else {
          variable.dispose();
        }
      }
      if (readerLeft && !extraction) break;
    }
    for (const { message } of readerLeft && !extraction ? [] : transfers.faults()) {
      printError(message);
      faults++;
    }
    if (frames + faults === 0)
      throw new TensorwireError('NOT_FOUND', `${given ?? 'stdin'}: it holds no frames`);
    if (extract !== undefined && extraction) {
      const { variables, renamed } = extraction;
      if (variables.size === 0) throw new TensorwireError('NOT_FOUND', 'there are no tensors to extract');
      await extraction.save(extract, { format });
      if (renamed > 0)
        printError(`${countText(renamed, 'tensor')} had a taken name and other values: see NAME#2 and so on`);
      if (!json) summarise(extract, `extracted ${countText(variables.size, 'tensor')}`);
    }
    if (faults > 0) throw new ReportedFailure();
  },
});
