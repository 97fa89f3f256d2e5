// How the commands word sizes, errors and progress.
import { fstatSync, statSync } from 'node:fs';
import { performance } from 'node:perf_hooks';
import { printable } from '../../core/text.js';
import { isStandardOutput } from '../../files/streams.js';

export function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

/** Waits while a slow reader catches up. False once nobody is reading. */
export async function printPaced(line: string): Promise<boolean> {
  return !(await new Promise((resolve) => process.stdout.write(`${line}\n`, resolve)));
}

/** Says what went into a file just written, unless that file is standard output. */
export function summarise(path: string, what: string): void {
  if (isStandardOutput(path)) return;
  const [file, out] = [statSync(path), fstatSync(process.stdout.fd)];
  if (file.dev !== out.dev || file.ino !== out.ino) print(`${what} into ${printable(path)}`);
}

/** The library's errors name its options; here the reader has flags instead. */
export function printError(message: string): void {
  const reworded = message
    .replace('(maxBodySize)', '(--max-body-size)')
    .replace('(maxDecompressedSize)', '(--max-body-size)')
    .replace('(maxStoreBytes)', '(--max-store-size)')
    .replace('expectedVersion is', '--expect-version is')
    .replace('(timeoutMs)', '(--timeout)')
    .replace('(startTimeoutMs)', '(--start-timeout)')
    .replace('includeDirs', '--import-path')
    .replace('(requireTls)', '(--cert)')
    .replace(/tensors is a Map; (\S+ has no layout to describe) them/, '$1 tensors; pass --layouts')
    .replace('set anyDtype', 'pass --any-dtype');
  process.stderr.write(`tensorwire: ${printable(reworded)}\n`);
}

export function sizeText(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0
    ? `${bytes} B`
    : `${(bytes / 1024 ** power).toFixed(1)} ${['KiB', 'MiB', 'GiB'][power - 1] ?? ''}`;
}

export function rateText(bytes: number, seconds: number): string {
  const rate = bytes / seconds;
  return rate < 1e8 ? `${(rate / 1e6).toFixed(2)} MB/s` : `${(rate / 1e9).toFixed(2)} GB/s`;
}

export function countText(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export const sum = (sizes: readonly number[]): number => sizes.reduce((total, size) => total + size, 0);

/** As in "3 tensors, 1.5 MiB". */
export const tensorsText = (sizes: readonly number[]): string =>
  `${countText(sizes.length, 'tensor')}, ${sizeText(sum(sizes))}`;

export type Progress = (done: number, total?: number) => void;

const PROGRESS_MS = 200;
const CLEAR_LINE = '\r\x1b[K';

/** Runs a transfer, with a progress line if stderr is a terminal and it lasts. */
export async function withProgress<T>(
  verb: string,
  transfer: (onProgress: Progress) => Promise<T>,
): Promise<{ result: T; seconds: number }> {
  const start = performance.now();
  const seconds = (): number => (performance.now() - start) / 1000;
  let [bytes, total]: [number, number | undefined] = [0, undefined];
  const draw = (): void => {
    const share = total ? ` of ${sizeText(total)} (${Math.floor((100 * bytes) / total)}%)` : '';
    process.stderr.write(`${CLEAR_LINE}${verb} ${sizeText(bytes)}${share}, ${rateText(bytes, seconds())}`);
  };
  const timer = process.stderr.isTTY ? setInterval(draw, PROGRESS_MS) : undefined;
  try {
    const result = await transfer((...progress) => ([bytes, total] = progress));
    return { result, seconds: seconds() };
  } finally {
    clearInterval(timer);
    if (timer) process.stderr.write(CLEAR_LINE);
  }
}
