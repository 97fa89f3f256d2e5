// The messages of brpc's streams: what opens one, and the meta of a STRM frame.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { limitError } from '../../../core/errors.js';
import type { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';

/** The part of a frame's meta with which a call offers streams, or a reply accepts them. */
export interface StreamSettings {
  /** The sender's own id for the stream. */
  streamId: bigint;
  /** Whether the sender wants feedback frames, which tell it how much of its data has been consumed. */
  needFeedback: boolean;
  /** Whether the other end may write to the stream. */
  writable: boolean;
  /** The sender's ids for any further streams that open with the same call. */
  extraStreamIds: bigint[];
}

/** More than any meta that we write for a STRM frame, together with the header of a reply wrapped in one. */
export const STREAM_OVERHEAD = 64;

/** Each takes a byte on the wire, and is a bigint once read. */
const MAX_EXTRA_STREAMS = 65536;

const BLANK_HEADER = Buffer.from('STRM\0\0\0\0\0\0\0\0', 'latin1');
const writer = new ProtoWriter();

/** The types of a stream's frame, in the order of brpc's numbers. */
const FRAME_TYPES = ['unknown', 'rst', 'close', 'data', 'feedback'] as const;

/** The meta of a `STRM` frame, as in brpc's `StreamFrameMeta`. */
export interface StreamMeta {
  /** The receiver's id for the stream. */
  streamId: bigint;
  /** The sender's id for the stream. */
  sourceStreamId?: bigint;
  /** Whether the frame carries data or feedback, or closes or resets the stream. */
  frameType: (typeof FRAME_TYPES)[number];
  /** In a data frame, whether the message goes on in the next frame. */
  hasContinuation: boolean;
  /** In a feedback frame, the total number of data bytes consumed so far. */
  consumedSize?: bigint;
}

/** Its id may be in a later piece, so the caller checks that there is one. */
export function readStreamSettings(reader: ProtoReader, earlier?: StreamSettings): StreamSettings {
  let { streamId, needFeedback = false, writable = false }: Partial<StreamSettings> = earlier ?? {};
  const extraStreamIds = earlier?.extraStreamIds ?? [];
  const readExtra = (): void => {
    if (extraStreamIds.push(reader.int64()) > MAX_EXTRA_STREAMS)
      throw limitError('the number of extra_stream_ids', extraStreamIds.length, MAX_EXTRA_STREAMS);
  };
  const outer = reader.enter();
  while (reader.more) {
    const field = reader.field();
    if (field === 1) streamId = reader.int64();
    else if (field === 2) needFeedback = reader.bool();
    else if (field === 3) writable = reader.bool();
    else if (field === 4) reader.repeated(readExtra);
    else reader.skip();
  }
  reader.leave(outer);
  return { streamId, needFeedback, writable, extraStreamIds } as StreamSettings;
}

export function writeStreamSettings(writer: ProtoWriter, field: number, settings: StreamSettings): void {
  const mark = writer.open(field);
  writer.integer(1, settings.streamId).integer(2, settings.needFeedback).integer(3, settings.writable);
  for (const id of settings.extraStreamIds) writer.integer(4, id);
  writer.close(mark);
}

function readConsumedSize(reader: ProtoReader, earlier = 0n): bigint {
  let consumedSize = earlier;
  const outer = reader.enter();
  while (reader.more) {
    if (reader.field() === 1) consumedSize = reader.int64();
    else reader.skip();
  }
  reader.leave(outer);
  return consumedSize;
}

export function readStreamMeta(reader: ProtoReader): StreamMeta {
  const meta: Omit<StreamMeta, 'streamId'> = { frameType: 'unknown', hasContinuation: false };
  let streamId: bigint | undefined;
  while (reader.more) {
    const field = reader.field();
    if (field === 1) streamId = reader.int64();
    else if (field === 2) meta.sourceStreamId = reader.int64();
    else if (field === 3) meta.frameType = FRAME_TYPES[reader.int32()] ?? 'unknown';
    else if (field === 4) meta.hasContinuation = reader.bool();
    else if (field === 5) meta.consumedSize = readConsumedSize(reader, meta.consumedSize);
    else reader.skip();
  }
  return { streamId: reader.required('stream_id', streamId), ...meta };
}

/** Everything in a STRM frame before its last `dataSize` bytes of data. The result shares a slab. */
export function encodeStreamHead(
  meta: StreamMeta,
  dataSize: number,
  leadingData: Uint8Array = NO_BYTES,
): Uint8Array {
  writer.begin().raw(BLANK_HEADER).integer(1, meta.streamId);
  if (meta.sourceStreamId !== undefined) writer.integer(2, meta.sourceStreamId);
  writer.integer(3, FRAME_TYPES.indexOf(meta.frameType));
  if (meta.frameType === 'data') writer.integer(4, meta.hasContinuation);
  if (meta.consumedSize !== undefined) {
    const mark = writer.open(5);
    writer.integer(1, meta.consumedSize).close(mark);
  }
  const metaSize = writer.length - BLANK_HEADER.length;
  const bodySize = metaSize + leadingData.length + dataSize;
  return writer.raw(leadingData).patch(4, bodySize).patch(8, metaSize).finish();
}
