// A message as it travels: compressed and checksummed, and back. Small ones are done at once; large ones, and any that
// involve a GPU, without holding up the event loop.
import { IOBuf } from '../core/buffer/iobuf.js';
import { plainBytes } from '../core/buffer/pool.js';
import { gatherInto, visitAll } from '../core/device/download.js';
import { asError } from '../core/errors.js';
import { sliceIsOver } from '../core/time-slice.js';
import { crc32c, hasChecksum } from './checksum.js';
import { compress, compressLater, decompress, decompressLater } from './compression.js';
import type { MessageMeta } from './meta.js';

/** A serialized message. */
export interface Body {
  readonly message: Uint8Array;
  /** How many of the attachment's first bytes are the end of the message. */
  readonly messageTail?: number | undefined;
  readonly crc?: number | undefined;
}

type Encoding = Pick<MessageMeta, 'compressType' | 'checksumType' | 'checksumWithAttachment'>;

/** Each is about a millisecond's work. */
const QUICK_TO_COMPRESS = 32 * 1024;
const QUICK_TO_DECOMPRESS = 256 * 1024;
const QUICK_TO_CHECKSUM = 4 * 1024 * 1024;

const coveredBy = (encoding: Encoding, messageTail: number, attachment: IOBuf | undefined): number =>
  encoding.checksumWithAttachment ? (attachment?.length ?? 0) : messageTail;

/** Compressing needs the message in one piece, so it takes the tail out of `attachment`. */
export function sealNow(encoding: Encoding, body: Body, attachment: IOBuf | undefined): Body {
  let { message, messageTail = 0 } = body;
  if (encoding.compressType !== 0) {
    if (attachment && messageTail > 0) message = Buffer.concat([message, attachment.cutBytes(messageTail)]);
    [message, messageTail] = [compress(encoding.compressType, message), 0];
  }
  if (!hasChecksum(encoding)) return { message, messageTail };
  let crc = crc32c(message);
  attachment?.visit(coveredBy(encoding, messageTail, attachment), (bytes) => (crc = crc32c(bytes, crc)));
  return { message, messageTail, crc };
}

/** Consumes `bytes`. */
async function crcLater(bytes: IOBuf, signal?: AbortSignal): Promise<number> {
  let crc = 0;
  await visitAll(bytes, (part) => (crc = crc32c(part, crc)), signal);
  return crc;
}

async function sealLater(
  encoding: Encoding,
  body: Body,
  attachment: IOBuf | undefined,
  signal?: AbortSignal,
): Promise<Body> {
  let { message, messageTail = 0 } = body;
  // The caller may dispose of the attachment meanwhile.
  const rest = attachment?.slice(encoding.compressType === 0 ? 0 : messageTail) ?? new IOBuf();
  try {
    if (encoding.compressType !== 0) {
      // Another thread will read it, so it has to be memory that no user can reach.
      const whole = plainBytes(message.length + messageTail);
      await gatherInto(
        new IOBuf().appendRef(message).appendMove(attachment?.cut(messageTail) ?? new IOBuf()),
        whole,
        signal,
      );
      [message, messageTail] = [await compressLater(encoding.compressType, whole), 0];
    }
    if (!hasChecksum(encoding)) return { message, messageTail };
    const covered = new IOBuf()
      .appendRef(message)
      .appendMove(rest.cut(coveredBy(encoding, messageTail, rest)));
    return { message, messageTail, crc: await crcLater(covered, signal) };
  } finally {
    rest.dispose();
  }
}

/** As `sealNow`, but a promise where that would take long or need a GPU. Only then is `signalFor` asked what stops it. */
export function seal(
  encoding: Encoding,
  body: Body,
  attachment: IOBuf | undefined,
  signalFor?: () => AbortSignal,
): Body | Promise<Body> {
  const { compressType, checksumType } = encoding;
  if (compressType === 0 && checksumType === 0) return body;
  const { message, messageTail = 0 } = body;
  const covered = coveredBy(encoding, messageTail, attachment);
  const slow =
    (compressType !== 0 && message.length + messageTail > QUICK_TO_COMPRESS) ||
    message.length + covered > QUICK_TO_CHECKSUM ||
    (attachment?.onDevice && covered > attachment.hostPrefix);
  return slow ? sealLater(encoding, body, attachment, signalFor?.()) : sealNow(encoding, body, attachment);
}

/** The CRC of a message that has been received. With `mayWait`, a promise if it is large. */
export function crcOfMessage(payload: Uint8Array, mayWait: boolean): number | Promise<number> {
  return mayWait && payload.length > QUICK_TO_CHECKSUM
    ? crcLater(new IOBuf().appendRef(payload))
    : crc32c(payload);
}

/** With `mayWait`, a promise if it turns out to be large, which `onTurn` can still call off by throwing. */
export function unpack(
  compressType: number,
  payload: Uint8Array,
  maxSize: number,
  mayWait: boolean,
  onTurn?: () => void,
): Uint8Array | Promise<Uint8Array> {
  if (compressType === 0) return payload;
  if (!mayWait) return decompress(compressType, payload, maxSize);
  if (payload.length > QUICK_TO_DECOMPRESS) return decompressLater(compressType, payload, maxSize, onTurn);
  try {
    // One read can bring hundreds of messages, each of them quick.
    if (!sliceIsOver()) return decompress(compressType, payload, Math.min(maxSize, QUICK_TO_DECOMPRESS));
  } catch (thrown) {
    if (asError(thrown).code !== 'LIMIT_EXCEEDED') throw thrown;
  }
  // One this short may lie in a buffer that the next read reuses.
  return decompressLater(compressType, new Uint8Array(payload), maxSize, onTurn);
}
