// What capture tools print about packets in place of their bytes. Each refusal names the form, and what to run instead.
import { TensorwireError } from '../../../core/errors.js';

type Report = readonly [pattern: RegExp, problem: string];

const USE_TSHARK = 'decode the capture file itself, or the output of "tshark -r FILE -x"';
const USE_TCPDUMP = 'decode the file that "tcpdump -w FILE" writes, or the output of "tcpdump -X"';

/** Parts of these look like hex or like HTTP, and would be misread. */
const MISLEADING: readonly Report[] = [
  [
    /^[ \t>]{0,32}(\[?\{ ?)?("index":\{)?"_index": ?"packets-/m,
    `this is the JSON of "tshark -T json", "jsonraw" or "ek", which is not read; ${USE_TSHARK}`,
  ],
  [
    /^[ \t>]{0,32}<p[ds]ml version=/m,
    `this is the XML of "tshark -T pdml" or "psml", which is not read; ${USE_TSHARK}`,
  ],
  [
    // The line after a packet's summary is its header, which has many dots. IPv4 starts with "E", and IPv6 with "`".
    /\.[\w-]{1,32} > \S{1,255}: (Flags \[|tcp \d).{0,400}\r?\n(?!.{0,32}0x0000:)([ \t>]{0,32}[E`].{0,2}\.|.{0,40}\.{4})/,
    `this is the output of "tcpdump -A", which loses bytes by printing them as dots; ${USE_TCPDUMP}`,
  ],
];

/** These lines may also stand above a dump, so they matter only where there is none. */
const SUMMARIES: readonly Report[] = [
  [
    /\.[\w-]{1,32} > \S{1,255}: (Flags \[|tcp \d)/,
    `this is tcpdump's summary of packets, which has none of their bytes; ${USE_TCPDUMP}`,
  ],
  [
    /\sTCP\s{1,8}\d{1,6}\s{1,8}\d{1,5} \S{1,3} \d{1,5} \[/,
    `this is tshark's summary of packets, which has none of their bytes; ${USE_TSHARK}`,
  ],
];

/** A report says what it is in its first lines. Further on, the same text may be some call's payload. */
const HEAD_SIZE = 2048;

function refuse(reports: readonly Report[], text: string): void {
  const head = text.slice(0, HEAD_SIZE);
  const [, problem] = reports.find(([pattern]) => pattern.test(head)) ?? [];
  if (problem !== undefined) throw new TensorwireError('BAD_FILE', problem);
}

export function refuseReport(text: string): void {
  refuse(MISLEADING, text);
}

/** For text in which no bytes were found. */
export function refuseSummary(text: string): void {
  refuse(SUMMARIES, text);
}
