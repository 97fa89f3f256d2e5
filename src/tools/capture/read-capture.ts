// Captured brpc traffic in any form, told by its content, as a run of findings.
import { createGunzip } from 'node:zlib';
import { asError, inContext, limitError } from '../../core/errors.js';
import { decodeText } from '../../core/text.js';
import { chunksOf, isStandardInput, through } from '../../files/streams.js';
import { isDump, readDumpMeta } from '../../protocol/baidu-std/wire/dump-meta.js';
import { HEADER_SIZE } from '../../protocol/baidu-std/wire/frame-head.js';
import { disposeFrame, FrameParser } from '../../protocol/baidu-std/wire/frame-parser.js';
import type { FrameLimits } from '../../protocol/limits.js';
import { ChunkReader } from './chunk-reader.js';
import { Connections } from './connections.js';
import type { Finding, Report } from './finding.js';
import { looksLikeHex, MAX_HEX_SIZE, readHex } from './hex.js';
import { Pairing } from './pairing.js';
import { isPacketCapture, readPackets } from './pcap.js';

/** How much of the input tells its form. */
const SNIFF_BYTES = 4096;

interface Job {
  readonly path: string;
  readonly limits: FrameLimits;
  readonly report: Report;
  /** Shared by the files of one connection. */
  readonly pairing: Pairing;
}

/** Yields whenever there may be something to report, so that a large input is never held. */
type Steps = AsyncGenerator<void, void, void>;

async function* readFrames(input: ChunkReader, { path, limits, pairing }: Job): Steps {
  const header = await input.peek(HEADER_SIZE);
  const metaSize = header.length < HEADER_SIZE ? 0 : Math.min(SNIFF_BYTES, header.readUInt32BE(8));
  const readMeta = isDump(await input.peek(HEADER_SIZE + metaSize)) ? readDumpMeta : undefined;
  const parser = new FrameParser(
    (frame) => {
      pairing.add({ type: 'frame', frame, origin: { path } });
    },
    limits,
    { readMeta },
  );
  try {
    for await (const chunk of input.rest()) {
      parser.push(chunk);
      yield;
    }
    parser.end();
  } finally {
    parser.dispose();
  }
}

async function* readPacketCapture(input: ChunkReader, { path, limits, report }: Job): Steps {
  const connections = new Connections(path, limits, report);
  try {
    for await (const packet of readPackets(input)) {
      connections.add(packet);
      yield;
    }
  } finally {
    connections.finish();
  }
}

async function* gunzipped(input: ChunkReader): AsyncGenerator<Buffer, void, void> {
  try {
    yield* through(input.rest(), createGunzip());
  } catch (thrown) {
    throw inContext('the gzip data is cut or damaged', asError(thrown, 'BAD_FILE'), { field: 'gzip' });
  }
}

async function unhexed(input: ChunkReader): Promise<Buffer> {
  const text = await input.take(MAX_HEX_SIZE + 1);
  if (text.length > MAX_HEX_SIZE) throw limitError('the size of the hex', text.length, MAX_HEX_SIZE);
  return readHex(decodeText(text));
}

/** Each of gzip and hex is unwrapped once at most, so that no input nests without end. */
async function* readAnyForm(input: ChunkReader, job: Job, wrappers = ['gzip', 'hex']): Steps {
  try {
    const lead = await input.peek(4);
    if (isPacketCapture(lead)) {
      yield* readPacketCapture(input, job);
    } else if (wrappers.includes('gzip') && lead.toString('hex', 0, 2) === '1f8b') {
      yield* readAnyForm(new ChunkReader(gunzipped(input)), job, wrappers.slice(1));
    } else if (
      wrappers.includes('hex') &&
      !/^(PRPC|STRM)/.test(lead.toString('latin1')) &&
      looksLikeHex(await input.peek(SNIFF_BYTES))
    ) {
      yield* readAnyForm(new ChunkReader([await unhexed(input)]), job, []);
    } else {
      yield* readFrames(input, job);
    }
  } finally {
    await input.close();
  }
}

/**
 * What is in each file, in order. Replies in a later file are paired with calls in an earlier one. Bad input never
 * throws: it is a finding, after the frames before it.
 */
export async function* readCapture(
  paths: readonly string[],
  limits: FrameLimits,
  open: (path: string) => AsyncIterable<Buffer> | Iterable<Buffer> = chunksOf,
): AsyncGenerator<Finding, void, void> {
  let findings: Finding[] = [];
  const report: Report = (finding) => findings.push(finding);
  function* drain(): Generator<Finding, void, void> {
    findings = findings.reverse();
    for (let finding; (finding = findings.pop());) yield finding;
  }
  const pairing = new Pairing(report, false);
  try {
    for (const given of paths) {
      const path = isStandardInput(given) ? 'stdin' : given;
      const steps = readAnyForm(new ChunkReader(open(given)), { path, limits, report, pairing });
      try {
        while (!(await steps.next()).done) yield* drain();
      } catch (thrown) {
        report({ type: 'fault', error: inContext(path, asError(thrown)) });
      } finally {
        await steps.return();
      }
      yield* drain();
    }
  } finally {
    for (const finding of findings) if (finding.type === 'frame') disposeFrame(finding.frame);
  }
}
