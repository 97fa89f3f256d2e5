// Changes to compression and checksums. The verdicts are those of baidu_std, snappy's format, and RFCs 1950 and 1952.
import { constants, deflateRawSync } from 'node:zlib';
import { checksumValue, crc32c } from '../../../protocol/checksum.js';
import { COMPRESSIONS } from '../../../protocol/compression.js';
import type { Choices } from '../choices.js';
import { flipBit, mutatorsOf, need, scramble, type Mutator, type Parts, type Stages } from '../mutator.js';
import { varint } from '../proto-tree.js';
import { setting } from './frames.js';

const compression = mutatorsOf('compression', 'frame');
const checksum = mutatorsOf('checksum', 'frame');

const [SNAPPY, GZIP, ZLIB] = [1, 2, 3];

function compressed(types: readonly number[], payload?: Stages['payload']): Stages {
  return { envelope: (choices) => ({ compressType: choices.pick(types) }), payload };
}

function snappyLength(lengthFor: (size: number, choices: Choices) => number): Stages {
  return compressed([SNAPPY], (block, choices) => {
    const end = block.findIndex((byte) => byte < 0x80) + 1;
    const size = block.subarray(0, end).reduceRight((sum, byte) => sum * 0x80 + (byte & 0x7f), 0);
    return Buffer.concat([varint(lengthFor(size, choices)), block.subarray(end)]);
  });
}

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
function wrongChecksum(change: (value: Buffer, choices: Choices, parts: Parts) => Uint8Array): Stages {
  return {
    envelope: () => ({ checksum: true }),
    ...setting((parts, choices) => {
      const right = parts.meta.checksum_value as Buffer;
      const value = change(Buffer.from(right), choices, parts);
      need(!right.equals(value));
      return { checksum_value: value };
    }),
  };
}

function coverAttachment({ meta, payload, attachment }: Parts): void {
  const value = checksumValue(crc32c(attachment, crc32c(payload)));
  Object.assign(meta, { checksum_type: 1, checksum_value: value, checksum_with_attachment: true });
}

export const ENVELOPE_MUTATORS: readonly Mutator[] = [
  ...[SNAPPY, GZIP, ZLIB].map((type) =>
    compression(COMPRESSIONS[type] ?? '', 'accept', 'a valid compressed message', compressed([type])),
  ),
  compression(
    'gzip-with-name',
    'accept',
    'a gzip header that has a file name',
    compressed([GZIP], gzipWithName),
  ),
  compression(
    'type-unknown',
    'refuse',
    'a compression that brpc does not implement',
    setting((_, choices) => ({ compress_type: choices.pick([5, 4, -1, 2 ** 31 - 1]) })),
  ),
  compression('type-swapped', 'refuse', 'gzip that is called zlib, or the reverse', {
    ...compressed([GZIP, ZLIB]),
    ...setting(({ meta }) => ({ compress_type: meta.compress_type === GZIP ? ZLIB : GZIP })),
  }),
  compression(
    'header-wrong',
    'refuse',
    'a gzip or zlib header with a wrong bit',
    compressed([GZIP, ZLIB], (bytes, choices) => flipBit(bytes, choices, 0, 2)),
  ),
  compression(
    'deflate-cut',
    'refuse',
    'gzip or zlib that ends before its last block does',
    compressed([GZIP, ZLIB], (bytes, choices) => {
      const trailer = bytes[0] === 0x1f ? 8 : 4;
      return bytes.subarray(0, choices.between(1, bytes.length - trailer - 1));
    }),
  ),
  compression(
    'zlib-trailer-wrong',
    'refuse',
    'zlib with a wrong Adler-32, which RFC 1950 says to check',
    compressed([ZLIB], (bytes, choices) => flipBit(bytes, choices, bytes.length - 4)),
  ),
  compression(
    'gzip-trailer-wrong',
    'either',
    'gzip with a wrong CRC or size, which RFC 1952 allows a reader to ignore',
    compressed([GZIP], (bytes, choices) => flipBit(bytes, choices, bytes.length - 8)),
  ),
  compression(
    'zlib-bomb',
    'refuse',
    `${BOMB_MEBIBYTES} MiB of zeros in a thousandth of that`,
    compressed([ZLIB], zlibBomb),
  ),
  compression(
    'snappy-cut',
    'refuse',
    'snappy that ends early',
    compressed([SNAPPY], (bytes, choices) => {
      need(bytes.length > 1);
      return bytes.subarray(0, choices.between(1, bytes.length - 1));
    }),
  ),
  compression(
    'snappy-length-wrong',
    'refuse',
    'snappy whose length is off by one',
    snappyLength((size, choices) => (size > 0 && choices.oneIn(2) ? size - 1 : size + 1)),
  ),
  compression(
    'snappy-length-huge',
    'refuse',
    'snappy that announces up to 4 GiB',
    snappyLength((_, choices) => choices.pick([2 ** 25, 2 ** 31, 2 ** 32 - 1])),
  ),
  compression(
    'snappy-copy-before-start',
    'refuse',
    'snappy that copies from before its output',
    // Five bytes: one literal, then four copied from this far back.
    compressed([SNAPPY], (_, choices) => Buffer.from([5, 0, 8, 1, choices.pick([2, 0, 255])])),
  ),
  compression('scrambled', 'either', 'random changes to compressed bytes, with sizes and checksum repaired', {
    ...compressed([SNAPPY, GZIP, ZLIB], scramble),
    blind: true,
  }),
  checksum('crc32c', 'accept', 'a valid checksum', { envelope: () => ({ checksum: true }) }),
  checksum(
    'value-without-type',
    'accept',
    'a checksum value with type 0, which means nothing',
    setting((_, choices) => ({ checksum_type: 0, checksum_value: choices.bytes(4) })),
  ),
  checksum(
    'wrong',
    'refuse',
    'a checksum with a wrong bit',
    wrongChecksum((value, choices) => flipBit(value, choices)),
  ),
  checksum(
    'little-endian',
    'refuse',
    'a checksum in the wrong byte order',
    wrongChecksum((value) => value.reverse()),
  ),
  checksum(
    'unmasked',
    'refuse',
    "a plain CRC-32C, without brpc's rotation and offset",
    wrongChecksum((value, _, { payload }) => {
      value.writeUInt32BE(crc32c(payload));
      return value;
    }),
  ),
  checksum(
    'too-short',
    'refuse',
    'a checksum of fewer than 4 bytes',
    wrongChecksum((value, choices) => value.subarray(0, choices.below(4))),
  ),
  checksum(
    'too-long',
    'refuse',
    'the right checksum with bytes after it',
    wrongChecksum((value, choices) => Buffer.concat([value, choices.bytes(choices.between(1, 4))])),
  ),
  checksum('stale', 'refuse', 'a message that was changed after its checksum was taken', {
    envelope: () => ({ checksum: true }),
    parts: (parts, choices) => void (parts.payload = flipBit(Buffer.from(parts.payload), choices)),
    blind: true,
  }),
  checksum('type-unknown', 'either', 'a checksum type that brpc does not define, and does not verify', {
    ...setting((_, choices) => ({ checksum_type: choices.pick([2, -1]), checksum_value: choices.bytes(4) })),
  }),
  checksum(
    'over-attachment',
    'either',
    'a checksum that covers the attachment, which brpc 1.17.0 does not know',
    {
      parts: coverAttachment,
    },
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
