// Bytes as people paste them. The first line that has any tells the form.
import { stripVTControlCharacters } from 'node:util';
import { TensorwireError } from '../../../core/errors.js';
import { decodeText } from '../../../core/text.js';
import { isValue, printedValues } from './debugger.js';
import { isMemory, readDump, startsDump } from './dump.js';
import { readBase64, readLiterals, readYaml, startsBase64, startsLiteral, startsYaml } from './encoded.js';
import { isRemark, linesOf, type Line, type Piece } from './lines.js';
import { readPlain, slipsIn, startsPlain } from './plain.js';
import { refuseReport, refuseSummary } from './reports.js';

export interface Paste {
  readonly pieces: readonly Piece[];
  /** Whether a debugger printed it, and so it may start before a frame and go on after it. */
  readonly memory: boolean;
}

/** These forms of a followed stream print other bytes as dots. */
const LOSSY = /^Follow: \w+,(ascii|ebcdic|utf-8)/;

/** How much of the input tells its form. `tshark -V -x` has pages of text before its first hex. */
export const SNIFF_SIZE = 64 * 1024;
const DEBUGGER_ROW = /^[ \t>]{0,16}(\(gdb\) ){0,100}0x[\da-f]{4,16}( <.{1,400}>)?:\s/m;

const FORMS: readonly (readonly [
  (line: Line) => boolean,
  (lines: Iterable<Line>, bigEndian: boolean) => Piece[],
])[] = [
  [startsDump, readDump],
  [startsYaml, readYaml],
  [startsLiteral, readLiterals],
  [(line) => startsBase64(line) && /[^\da-f]{2}/i.test(line.text), readBase64],
  [startsPlain, readPlain],
];

/** Where a debugger has printed values and no rows, those are all that counts. */
function dataLines(text: string): Iterable<Line> {
  const start = text.slice(0, SNIFF_SIZE);
  const isPrinted = !DEBUGGER_ROW.test(start) && !printedValues(linesOf(start)).next().done;
  return isPrinted ? printedValues(linesOf(text)) : linesOf(text);
}

function firstData(text: string): readonly [Line, (typeof FORMS)[number][1]] | undefined {
  // What is nearly hex may be a tool's remark above a dump, and a debugger's source lines can look like anything.
  const debugged = DEBUGGER_ROW.test(text.slice(0, SNIFF_SIZE));
  let doubtful: ReturnType<typeof firstData>;
  for (const line of dataLines(text)) {
    if (LOSSY.test(line.text))
      throw new TensorwireError(
        'BAD_FILE',
        'this form of a followed stream loses bytes; use hex, raw or yaml',
      );
    const [, read] = (!isRemark(line) && FORMS.find(([starts]) => starts(line))) || [];
    if (read && read !== readDump && (debugged || (read === readPlain && slipsIn(line))))
      doubtful ??= [line, read];
    else if (read) return [line, read];
  }
  return doubtful;
}

/**
 * Whether input that starts so is pasted bytes, well-formed or not. Traffic that is text has HTTP's lines. Throws for
 * the output of a capture tool from which the bytes cannot be had.
 */
export function looksPasted(start: Buffer): boolean {
  const text = stripVTControlCharacters(decodeText(start));
  const controls = text.match(/[^\P{Cc}\s]/gu)?.length ?? 0;
  if (controls * 50 >= text.length) return false;
  refuseReport(text);
  const [, read] = firstData(text) ?? [];
  if (read === undefined) refuseSummary(text);
  return read === readDump || (read !== undefined && !/ HTTP\/1\.[01]\r\n|HTTP\/1\.[01] \d{3} /.test(text));
}

export function readPaste(pasted: string): Paste {
  // Newer versions of xxd colour their output, as gdb does.
  const text = stripVTControlCharacters(pasted);
  const [first, read] = firstData(text) ?? [];
  if (!first || !read) throw new TensorwireError('BAD_FILE', 'the text is not hex', { field: 'hex' });
  const memory = read === readDump ? isMemory(first) : isValue(first);
  // A debugger does not say its program's byte order, but a frame's magic number does.
  const bigEndian = memory && /\s0x(50525043|5354524d|5052\s+0x5043)/.test(text);
  return { pieces: read(dataLines(text), bigEndian), memory };
}
