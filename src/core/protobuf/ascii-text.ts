// Asking Node for a string costs more than the rest of a small message, so short ASCII ones are made in other ways.
import type { ProtoReader } from './reader.js';

/** V8 copies a slice up to this long. A longer one would keep its window alive. */
const MAX_SLICE = 12;
const MAX_SPREAD = 24;
const [MIN_WINDOW, MAX_WINDOW] = [64, 1024];

const codeLists = Array.from({ length: MAX_SPREAD + 1 }, (_, length) => Array.from({ length }, () => 0));

/** Cuts the shortest strings of one message from a window of its bytes that is decoded at once. */
export class AsciiText {
  #window = '';
  #start = 0;
  #end = 0;

  /** Undefined unless the reader's bytes between the two positions are ASCII. */
  of(reader: ProtoReader, start: number, end: number): string | undefined {
    if (end - start > MAX_SLICE || end > this.#end) return this.#make(reader, start, end);
    // Three loads cover them all, with no loop.
    const { source, data } = reader;
    const bits =
      end - start < 4
        ? (source[start] ?? 0) | (source[(start + end) >> 1] ?? 0) | (source[end - 1] ?? 0)
        : data.getInt32(start, true) |
          data.getInt32((start + end - 4) >> 1, true) |
          data.getInt32(end - 4, true);
    return bits & 0x80808080
      ? this.#make(reader, start, end)
      : this.#window.slice(start - this.#start, end - this.#start);
  }

  #make(reader: ProtoReader, start: number, end: number): string | undefined {
    const { source } = reader;
    const codes = codeLists[Math.min(end - start, MAX_SPREAD)] as number[];
    let bits = 0;
    for (let at = 0; at < codes.length; at++) bits |= codes[at] = source[start + at] ?? 0;
    for (let at = start + MAX_SPREAD; at < end; at++) bits |= source[at] ?? 0;
    if (bits >= 0x80) return undefined;
    if (end - start > MAX_SPREAD) return reader.latin1(start, end);
    if (end > this.#end && source.length - end >= MIN_WINDOW) {
      this.#window = reader.latin1((this.#start = end), (this.#end = end + MAX_WINDOW));
      reader.openData();
    }
    return String.fromCharCode(...codes);
  }
}
