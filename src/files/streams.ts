// Paths that stand for the process's own streams. Those can be sockets, which cannot be opened by path.
import { createReadStream } from 'node:fs';
import { pipeline, Readable, type Transform } from 'node:stream';
import { ioError } from '../core/errors.js';

export const isStandardInput = (path: string): boolean => path === '-' || path === '/dev/stdin';
export const isStandardOutput = (path: string): boolean => path === '-' || path === '/dev/stdout';

/** A file's or a pipe's bytes as they come. */
export async function* chunksOf(path: string): AsyncGenerator<Buffer, void, void> {
  try {
    yield* (
      isStandardInput(path) ? process.stdin : createReadStream(path, { highWaterMark: 1 << 20 })
    ) as AsyncIterable<Buffer>;
  } catch (thrown) {
    throw ioError('read it', thrown);
  }
}

/** The chunks after `transform`. A failure on either side is thrown to the reader. */
export function through(chunks: AsyncIterable<Buffer>, transform: Transform): AsyncIterable<Buffer, void> {
  // The pipeline stops listening once the input has ended, and an error before the first read would then end the process.
  transform.on('error', () => undefined);
  return pipeline(Readable.from(chunks, { highWaterMark: 1 }), transform, () => undefined);
}
