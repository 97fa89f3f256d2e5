// gRPC's framing of a call's messages: a byte of flags and a length go before each.
import { IOBuf } from '../../core/buffer/iobuf.js';
import type { ByteSource } from './byte-source.js';
import type { Reading } from './reading.js';

export interface Prefix {
  readonly flags: number;
  readonly size: number;
}

const prefix = Buffer.alloc(5);

/** Takes `body`. */
export function enveloped(flags: number, body: IOBuf): IOBuf {
  prefix.writeUInt32BE(body.length, prefix.writeUInt8(flags));
  return new IOBuf().appendCopy(prefix).appendMove(body);
}

/** Undefined at the orderly end. */
export function* readPrefix(source: ByteSource): Reading<Prefix | undefined> {
  if (!(yield* source.has(prefix.length)) && source.bytes.length === 0) return undefined;
  if (source.bytes.length < prefix.length) yield* source.expect(prefix.length);
  source.bytes.cutTo(prefix);
  return { flags: prefix.readUInt8(0), size: prefix.readUInt32BE(1) };
}
