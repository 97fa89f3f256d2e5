// Changes to a frame's header and meta. The verdicts are those of baidu_std.
import { HEADER_SIZE } from '../../../protocol/baidu-std/wire/frame-head.js';
import type { Step } from '../case.js';
import type { Choices } from '../choices.js';
import { family, mutatorsOf, need, scramble, type Mutator, type Parts, type Stages } from '../mutator.js';

const frame = mutatorsOf('frame', 'frame');
const call = mutatorsOf('call', 'server');

const BODY_SIZE_AT = 4;
const META_SIZE_AT = 8;

type Resize = (size: number, bytes: Buffer, choices: Choices) => number;

function resizing(at: number, resize: Resize): (bytes: Buffer, choices: Choices) => Buffer {
  return (bytes, choices) => {
    bytes.writeUInt32BE(resize(bytes.readUInt32BE(at), bytes, choices), at);
    return bytes;
  };
}

export const metaSizeOverBody = resizing(META_SIZE_AT, (_, bytes, choices) =>
  choices.pick([bytes.length - HEADER_SIZE + 1, 2 ** 31, 2 ** 32 - 1]),
);

export const bodySizeOverCeiling = resizing(BODY_SIZE_AT, (_, __, choices) =>
  choices.pick([2 ** 32 - 1, 2 ** 32 - HEADER_SIZE, 2 ** 31 + 2 ** 20]),
);

/** `range` gives the least and the most bytes to keep. */
const cutting = family(frame, (range: (metaEnd: number, size: number) => [number, number]) => ({
  frame(bytes, choices) {
    const [least, most] = range(HEADER_SIZE + bytes.readUInt32BE(META_SIZE_AT), bytes.length);
    need(least <= most);
    return bytes.subarray(0, choices.between(least, most));
  },
  ending: 'cut',
}));

function inPieces(bytes: Uint8Array, _: Parts, choices: Choices): Step[] {
  const cuts = [
    choices.between(1, HEADER_SIZE - 1),
    ...choices.list(0, 5, () => choices.below(bytes.length)),
  ];
  const ends = [...new Set([0, ...cuts, bytes.length])].sort((a, b) => a - b);
  return ends.slice(1).map((end, index) => ({ bytes: bytes.subarray(ends[index], end) }));
}

function renaming(field: string, rename: (name: string, choices: Choices) => string): Stages {
  return {
    fields: ({ meta: { request } }, choices) => ({
      request: { ...request, [field]: rename(request?.[field] as string, choices) },
    }),
  };
}

const nearMiss = (name: string, choices: Choices): string =>
  choices.pick([`${name}_missing`, '', `${name}\0`, `${name}\n\x1b[2J`, '__proto__', '%s%s%n']);

export const FRAME_MUTATORS: readonly Mutator[] = [
  frame('in-pieces', 'accept', 'a frame that arrives in several writes', { steps: inPieces }),
  frame('defaults-written', 'accept', "a meta with its defaults spelt out, as brpc's C++ writes it", {
    fields: ({ meta }) => ({
      compress_type: meta.compress_type ?? 0,
      attachment_size: meta.attachment_size ?? 0,
      content_type: 0,
      checksum_type: meta.checksum_type ?? 0,
      checksum_value: meta.checksum_value ?? new Uint8Array(0),
    }),
  }),
  frame('id-absent', 'accept', 'no correlation id, which means 0', {
    fields: () => ({ correlation_id: 0n }),
    meta: ({ nodes }) =>
      void nodes.splice(
        nodes.findIndex(({ field }) => field?.protoName === 'correlation_id'),
        1,
      ),
  }),
  frame('magic-wrong', 'refuse', 'a frame that starts with neither PRPC nor STRM', {
    frame: (bytes, choices) => bytes.fill(choices.pick(['PRPX', 'prpc', 'CPRP', '\0\0\0\0']), 0, 4),
    ending: 'cut',
  }),
  frame('body-size-over-ceiling', 'refuse', 'a body size that no signed 32-bit integer holds', {
    frame: bodySizeOverCeiling,
    ending: 'maybe-reply',
  }),
  frame('body-size-too-large', 'refuse', 'a body size of more than is sent', {
    frame: resizing(BODY_SIZE_AT, (size, _, choices) => size + choices.pick([1, 4096, 2 ** 25, 2 ** 26])),
    ending: 'cut',
  }),
  frame('body-size-too-small', 'either', 'a body size of less than is sent', {
    frame: resizing(BODY_SIZE_AT, (size, _, choices) => choices.below(size)),
    ending: 'cut',
    blind: true,
  }),
  frame('meta-size-over-body', 'refuse', 'a meta size over the body size', {
    frame: metaSizeOverBody,
    ending: 'maybe-reply',
  }),
  frame('meta-size-wrong', 'either', 'a meta size that is within the body, but wrong', {
    frame: resizing(
      META_SIZE_AT,
      (size, { length }, choices) =>
        (size + choices.between(1, length - HEADER_SIZE)) % (length - HEADER_SIZE + 1),
    ),
    ending: 'maybe-reply',
    blind: true,
  }),
  cutting('cut-in-header', 'refuse', 'bytes that end inside the header', () => [1, HEADER_SIZE - 1]),
  cutting('cut-in-meta', 'refuse', 'bytes that end inside the meta', (metaEnd) => [HEADER_SIZE, metaEnd - 1]),
  cutting(
    'cut-in-payload',
    'refuse',
    'bytes that end after the meta, but inside the frame',
    (metaEnd, size) => [metaEnd, size - 1],
  ),
  frame('attachment-size-over-payload', 'refuse', 'an attachment size of more than follows the meta', {
    fields: ({ payload, attachment }, choices) => ({
      attachment_size: choices.pick([payload.length + attachment.length + 1, 2 ** 31 - 1]),
    }),
  }),
  frame('attachment-size-negative', 'either', 'a negative attachment size, which brpc takes as 0', {
    fields: (_, choices) => ({ attachment_size: choices.pick([-1, -(2 ** 31)]) }),
    blind: true,
  }),
  frame('request-with-error-code', 'either', 'a request whose meta is also that of a failed reply', {
    fields: (_, choices) => ({ response: { error_code: choices.pick([1003, -1]), error_text: 'x' } }),
  }),
  frame('scrambled', 'either', 'random changes, with nothing repaired', {
    frame: scramble,
    ending: 'cut',
    blind: true,
  }),
  call(
    'service-without-package',
    'accept',
    'a service named without its package',
    renaming('service_name', (name) => name.slice(name.lastIndexOf('.') + 1)),
  ),
  call('service-unknown', 'refuse', 'a service that the server lacks', renaming('service_name', nearMiss)),
  call('method-unknown', 'refuse', 'a method that the service lacks', renaming('method_name', nearMiss)),
  call('request-absent', 'refuse', 'a meta that names no service', {
    fields: () => ({ request: undefined }),
  }),
  call('content-type-unknown', 'either', 'a content type that brpc does not define', {
    fields: (_, choices) => ({ content_type: choices.pick([4, -1, 2 ** 31 - 1]) }),
  }),
];
