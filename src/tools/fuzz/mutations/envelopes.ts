// Changes to compression and checksums. The verdicts are those of baidu_std, snappy's format, and RFCs 1950 and 1952.
import { constants, deflateRawSync } from 'node:zlib';
import { checksumValue, crc32c } from '../../../protocol/checksum.js';
import { COMPRESSIONS } from '../../../protocol/compression.js';
import type { Choices } from '../choices.js';
import { family, flipBit, mutatorsOf, need, scramble, type Mutator, type Parts } from '../mutator.js';
import { varint } from '../proto-tree.js';

const compression = mutatorsOf('compression', 'frame');
const checksum = mutatorsOf('checksum', 'frame');

const [SNAPPY, GZIP, ZLIB] = [1, 2, 3];

const snappyLength = family(compression, (lengthFor: (size: number, choices: Choices) => number) => ({
  compressTypes: [SNAPPY],
  payload(block, choices) {
    const end = block.findIndex((byte) => byte < 0x80) + 1;
    const size = block.subarray(0, end).reduceRight((sum, byte) => sum * 0x80 + (byte & 0x7f), 0);
    return Buffer.concat([varint(lengthFor(size, choices)), block.subarray(end)]);
  },
}));

const BOMB_MEBIBYTES = 128;
let bomb: Buffer | undefined;

/** Zeros in zlib, which are no protobuf. One flushed block can be repeated, so they need not all be compressed. */
function zlibBomb(): Buffer {
  if (bomb) return bomb;
  const block = deflateRawSync(Buffer.alloc(2 ** 20), { finishFlush: constants.Z_FULL_FLUSH });
  // The last block is empty, and the Adler-32 of zeros is their count and 1.
  const end = Buffer.from([3, 0, 0, 0, 0, 1]);
  end.writeUInt16BE((BOMB_MEBIBYTES * 2 ** 20) % 65521, 2);
  return (bomb = Buffer.concat([
    Buffer.from([0x78, 0x9c]),
    Buffer.alloc(BOMB_MEBIBYTES * block.length, block),
    end,
  ]));
}

function gzipWithName(bytes: Buffer): Buffer {
  const HAS_NAME = 8;
  bytes.writeUInt8(HAS_NAME, 3);
  return Buffer.concat([bytes.subarray(0, 10), Buffer.from('message\0'), bytes.subarray(10)]);
}

/** `change` gets the right value, and must not return it. */
const wrongChecksum = family(
  checksum,
  (change: (value: Buffer, choices: Choices, parts: Parts) => Uint8Array) => ({
    checksum: true,
    fields(parts, choices) {
      const right = parts.meta.checksum_value as Buffer;
      const value = change(Buffer.from(right), choices, parts);
      need(!right.equals(value));
      return { checksum_value: value };
    },
  }),
);

function coverAttachment({ meta, payload, attachment }: Parts): void {
  const value = checksumValue(crc32c(attachment, crc32c(payload)));
  Object.assign(meta, { checksum_type: 1, checksum_value: value, checksum_with_attachment: true });
}

export const ENVELOPE_MUTATORS: readonly Mutator[] = [
  ...[SNAPPY, GZIP, ZLIB].map((type) =>
    compression(COMPRESSIONS[type] ?? '', 'accept', 'a valid compressed message', { compressTypes: [type] }),
  ),
  compression('gzip-with-name', 'accept', 'a gzip header that has a file name', {
    compressTypes: [GZIP],
    payload: gzipWithName,
  }),
  compression('type-unknown', 'refuse', 'a compression that brpc does not implement', {
    fields: (_, choices) => ({ compress_type: choices.pick([5, 4, -1, 2 ** 31 - 1]) }),
  }),
  compression('type-swapped', 'refuse', 'gzip that is called zlib, or the reverse', {
    compressTypes: [GZIP, ZLIB],
    fields: ({ meta }) => ({ compress_type: meta.compress_type === GZIP ? ZLIB : GZIP }),
  }),
  compression('header-wrong', 'refuse', 'a gzip or zlib header with a wrong bit', {
    compressTypes: [GZIP, ZLIB],
    payload: (bytes, choices) => flipBit(bytes, choices, 0, 2),
  }),
  compression('deflate-cut', 'refuse', 'gzip or zlib that ends before its last block does', {
    compressTypes: [GZIP, ZLIB],
    payload: (bytes, choices) => {
      const trailer = bytes[0] === 0x1f ? 8 : 4;
      return bytes.subarray(0, choices.between(1, bytes.length - trailer - 1));
    },
  }),
  compression('zlib-trailer-wrong', 'refuse', 'zlib with a wrong Adler-32, which RFC 1950 says to check', {
    compressTypes: [ZLIB],
    payload: (bytes, choices) => flipBit(bytes, choices, bytes.length - 4),
  }),
  compression(
    'gzip-trailer-wrong',
    'either',
    'gzip with a wrong CRC or size, which RFC 1952 allows a reader to ignore',
    { compressTypes: [GZIP], payload: (bytes, choices) => flipBit(bytes, choices, bytes.length - 8) },
  ),
  compression('zlib-bomb', 'refuse', `${BOMB_MEBIBYTES} MiB of zeros in a thousandth of that`, {
    compressTypes: [ZLIB],
    payload: zlibBomb,
  }),
  compression('snappy-cut', 'refuse', 'snappy that ends early', {
    compressTypes: [SNAPPY],
    payload: (bytes, choices) => {
      need(bytes.length > 1);
      return bytes.subarray(0, choices.between(1, bytes.length - 1));
    },
  }),
  snappyLength('snappy-length-wrong', 'refuse', 'snappy whose length is off by one', (size, choices) =>
    size > 0 && choices.oneIn(2) ? size - 1 : size + 1,
  ),
  snappyLength('snappy-length-huge', 'refuse', 'snappy that announces up to 4 GiB', (_, choices) =>
    choices.pick([2 ** 25, 2 ** 31, 2 ** 32 - 1]),
  ),
  compression('snappy-copy-before-start', 'refuse', 'snappy that copies from before its output', {
    compressTypes: [SNAPPY],
    // Five bytes: one literal, then four copied from this far back.
    payload: (_, choices) => Buffer.from([5, 0, 8, 1, choices.pick([2, 0, 255])]),
  }),
  compression('scrambled', 'either', 'random changes to compressed bytes, with sizes and checksum repaired', {
    compressTypes: [SNAPPY, GZIP, ZLIB],
    payload: scramble,
    blind: true,
  }),
  checksum('crc32c', 'accept', 'a valid checksum', { checksum: true }),
  checksum('value-without-type', 'accept', 'a checksum value with type 0, which means nothing', {
    fields: (_, choices) => ({ checksum_type: 0, checksum_value: choices.bytes(4) }),
  }),
  wrongChecksum('wrong', 'refuse', 'a checksum with a wrong bit', (value, choices) =>
    flipBit(value, choices),
  ),
  wrongChecksum('little-endian', 'refuse', 'a checksum in the wrong byte order', (value) => value.reverse()),
  wrongChecksum(
    'unmasked',
    'refuse',
    "a plain CRC-32C, without brpc's rotation and offset",
    (value, _, { payload }) => {
      value.writeUInt32BE(crc32c(payload));
      return value;
    },
  ),
  wrongChecksum('too-short', 'refuse', 'a checksum of fewer than 4 bytes', (value, choices) =>
    value.subarray(0, choices.below(4)),
  ),
  wrongChecksum('too-long', 'refuse', 'the right checksum with bytes after it', (value, choices) =>
    Buffer.concat([value, choices.bytes(choices.between(1, 4))]),
  ),
  checksum('stale', 'refuse', 'a message that was changed after its checksum was taken', {
    checksum: true,
    parts: (parts, choices) => void (parts.payload = flipBit(Buffer.from(parts.payload), choices)),
    blind: true,
  }),
  checksum('type-unknown', 'either', 'a checksum type that brpc does not define, and does not verify', {
    fields: (_, choices) => ({ checksum_type: choices.pick([2, -1]), checksum_value: choices.bytes(4) }),
  }),
  checksum(
    'over-attachment',
    'either',
    'a checksum that covers the attachment, which brpc 1.17.0 does not know',
    { parts: coverAttachment },
  ),
  checksum(
    'attachment-stale',
    'refuse',
    'an attachment that was changed after a checksum over it was taken',
    {
      parts(parts, choices) {
        // With none, the checksum would be right for a peer that does not know of covering it.
        need(parts.attachment.length > 0);
        coverAttachment(parts);
        parts.attachment = Buffer.concat([parts.attachment, choices.bytes(1)]);
        parts.meta.attachment_size = parts.attachment.length;
      },
    },
  ),
];
