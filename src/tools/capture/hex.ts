// Hex as people paste it: bare digits with any punctuation, or a dump with offsets and a column of characters.
import { stripVTControlCharacters } from 'node:util';
import { limitError, TensorwireError } from '../../core/errors.js';
import { decodeText, show } from '../../core/text.js';

/** Bounds the text, and what a `*` line can expand to. */
export const MAX_HEX_SIZE = 256 * 1024 * 1024;

/** Comments, shell prompts, Markdown fences, and the C around the bytes of `xxd -i`. */
const NOT_DATA =
  /^(#|\/\/|[$%] |\S[^\s@]*@\S.*[$#%]( |$)|```|(static |const )*unsigned (char|int) .*=( *\{| *\d+;)?$)/;
/** No frame or capture starts with a zero byte, so digits that do, or that a colon ends, are an offset. */
const FIRST_DUMP_LINE = /^(0x)?([\da-f]{4,16}:\s|00[\da-f]{2,14}\s+[\da-f]{2})/i;
const PUNCTUATION = /<Buffer\b|\bb(?=['"])|\\$|[\s,;:_'"`<>()[\]{}+-]+/g;

interface Line {
  readonly number: number;
  readonly text: string;
}

function lineError({ number }: Line, problem: string, value: unknown): TensorwireError {
  return new TensorwireError('BAD_FILE', `line ${number} of the hex: ${problem}`, { field: 'hex', value });
}

/** Whether input that starts so is meant as hex, well-formed or not. */
export function looksLikeHex(start: Buffer): boolean {
  const text = stripVTControlCharacters(decodeText(start));
  const controls = text.match(/[^\P{Cc}\s]/gu)?.length ?? 0;
  return controls * 50 < text.length && /(([0\\]x)?[\da-f]{2}[\s,:-]*){4}/i.test(text);
}

function* dataLines(text: string): Generator<Line, void, void> {
  let number = 0;
  for (const [, raw = ''] of text.matchAll(/([^\r\n]*)(?:\r\n?|\n|$)/g)) {
    number++;
    const line = raw.replace(/^[\s>]+/, '').trimEnd();
    if (line !== '' && !NOT_DATA.test(line)) yield { number, text: line };
  }
}

function readPlain(lines: Iterable<Line>): Buffer {
  let digits = '';
  let last: Line = { number: 1, text: '' };
  for (last of lines) {
    const words = last.text
      .replace(/(#|\/\/|\/\*).*/, '')
      .replace(/[0\\]x/gi, ' ')
      .replace(PUNCTUATION, ' ')
      .trim()
      .split(/ +/);
    for (const word of words) {
      if (/[^\da-f]/i.test(word)) throw lineError(last, `${show(word)} is not hex`, word);
      // One long run may be folded anywhere, but among separate words an odd one would shift all that follows.
      const odd = word.length % 2 === 1 && (words.length > 1 || /[0\\]x/i.test(last.text));
      if (odd && word.length > 1) throw lineError(last, `${show(word)} has an odd number of digits`, word);
      digits += odd ? `0${word}` : word;
    }
  }
  if (digits.length % 2 === 0) return Buffer.from(digits, 'hex');
  throw lineError(last, `there are ${digits.length} digits in all, and a byte takes two`, digits.length);
}

/** A dump's column of characters, without the spaces and frames that tools and editors disagree on. */
const bare = (column: string): string => column.replace(/[\s|<>]/g, '');
const rendered = (bytes: Buffer): string => bare(bytes.toString('latin1').replace(/[^ -~]/g, '.'));

/** The bytes of a dump's line. Its characters can look like hex, so they are found by what they must say. */
function dumpBytes(line: Line, body: string): Buffer {
  const groups = [...body.matchAll(/\s*(?:0x)?((?:[\da-f]{2})+)(?=\s|$)/giy)].slice(0, 256);
  const digits = groups.map(([, group]) => group);
  const bytesOf = (count: number): Buffer => Buffer.from(digits.slice(0, count).join(''), 'hex');
  const after = (count: number): string =>
    body.slice(groups[count - 1]?.index).slice(groups[count - 1]?.[0].length);
  for (let count = groups.length; count > 0; count--) {
    if (bare(after(count)) === rendered(bytesOf(count))) return bytesOf(count);
  }
  // There is no such column, or the hex was edited. A wide space ends the hex, but for the one after eight bytes.
  const wide = groups.findIndex(([text], index) => index > 0 && (index === 8 ? /^ {3}/ : /^ {2}/).test(text));
  const count = wide < 0 ? groups.length : wide;
  if (count > 0 && /^$|^\s{2}|^\s\|/.test(after(count))) return bytesOf(count);
  const [word] = after(count).trim().split(/\s/);
  throw lineError(line, `${show(word)} is not hex`, word);
}

function readDump(lines: Iterable<Line>): Buffer {
  const parts: Buffer[] = [];
  let total = 0;
  let previous: { offset: string; bytes: Buffer } | undefined;
  let repeats = false;
  let radixes: number[] | undefined;
  for (const line of lines) {
    if (line.text === '*') {
      repeats = true;
      continue;
    }
    const [, offset, colon, body = ''] = /^(?:0x)?([\da-f]+)(:?)(\s.*|)$/i.exec(line.text) ?? [];
    if (offset === undefined)
      throw lineError(line, `${show(line.text)} does not start with an offset`, line.text);
    if (!colon && /^ [\da-f]{4}( |$)/i.test(body)) {
      const problem = 'these are 16-bit words, in the byte order of some machine; use "hexdump -C" or "xxd"';
      throw lineError(line, problem, body);
    }
    // `od` counts in octal unless told otherwise, and prints seven digits.
    radixes ??= offset.length === 7 ? [8, 10, 16] : [16];
    // An offset of 0 starts a second dump.
    if (previous && /[^0]/.test(offset)) {
      const { offset: from, bytes } = previous;
      const step = (radix: number): number => parseInt(offset, radix) - parseInt(from, radix);
      const [radix] = (radixes = radixes.filter(
        (r) => step(r) === bytes.length || (repeats && step(r) > 0 && step(r) % bytes.length === 0),
      ));
      if (radix === undefined) {
        const problem = `offset ${offset} does not follow the ${bytes.length} bytes at ${from}, so a line is missing or cut`;
        throw lineError(line, problem, offset);
      }
      const repeated = step(radix) - bytes.length;
      if ((total += step(radix)) > MAX_HEX_SIZE)
        throw limitError('the size of the dump', total, MAX_HEX_SIZE);
      if (repeated > 0) parts.push(Buffer.alloc(repeated, bytes));
    }
    previous = { offset, bytes: body === '' ? Buffer.alloc(0) : dumpBytes(line, body) };
    parts.push(previous.bytes);
    repeats = false;
  }
  return Buffer.concat(parts);
}

export function readHex(pasted: string): Buffer {
  // Newer versions of xxd colour their output.
  const text = stripVTControlCharacters(pasted);
  const [first] = dataLines(text);
  return (first && FIRST_DUMP_LINE.test(first.text) ? readDump : readPlain)(dataLines(text));
}
