// The commands of Paddle's parameter server. proto/paddle_ps.proto has the same fields as a schema.
import { asBytes, NO_BYTES } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { plainBytes } from '../../../core/buffer/pool.js';
import { appendElements, DeviceSpan, type Elements } from '../../../core/device/span.js';
import { fieldError } from '../../../core/errors.js';
import { appendField, built } from '../../../core/protobuf/parts.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import type { Fills, PayloadReader, Placer } from '../../../schema/payload/filling.js';
import type { Meter, Paced } from '../../../schema/payload/meter.js';
import { copyOf, readText, skipField } from '../../../schema/payload/paced-fields.js';
import type { Packed } from '../../../schema/payload/raw.js';
import { serverError } from './errors.js';

export const PS_COMMANDS = {
  pullDense: 0,
  pushDense: 1,
  pullSparse: 2,
  pushSparse: 3,
  shrink: 4,
  saveOne: 5,
  saveAll: 6,
  loadOne: 7,
  loadAll: 8,
  clearOne: 9,
  clearAll: 10,
  setDense: 11,
  stop: 12,
  statistics: 20,
  pullGeo: 24,
  barrier: 25,
  setSparse: 26,
} as const;

export type PsCommandName = keyof typeof PS_COMMANDS;

/** The table id of a command for the whole server. */
export const ALL_TABLES = 2 ** 32 - 1;

export interface PsCommand {
  readonly name: PsCommandName;
  readonly tableId: number;
  /** A number is sent as its four bytes. */
  readonly params?: readonly (number | string)[];
  /** Each part is referred to, not copied. */
  readonly data?: readonly (ArrayBufferView | DeviceSpan)[];
  readonly attachment?: readonly (ArrayBufferView | DeviceSpan)[];
}

const writer = new ProtoWriter();

export function encodePsCommand(
  { name, tableId, params = [], data, attachment = [] }: PsCommand,
  clientId: number,
): Packed {
  writer.begin().integer(1, PS_COMMANDS[name]).integer(2, tableId);
  for (const param of params)
    writer.bytes(
      3,
      typeof param === 'string' ? Buffer.from(param) : new Uint8Array(Uint32Array.of(param).buffer),
    );
  const message = writer.integer(4, clientId).finish();
  const joined = (out: IOBuf, parts: readonly (ArrayBufferView | DeviceSpan)[]): IOBuf =>
    built(out, () => {
      for (const part of parts)
        appendElements(out, part instanceof DeviceSpan ? part : asBytes('values', part));
    });
  const tail = data ? appendField(new IOBuf(), 5, joined(new IOBuf(), data)) : new IOBuf();
  return { message, messageTail: tail.length, attachment: joined(tail, attachment) };
}

/** The `data` of a reply. Throws if that reports a failure; a positive code is a count of what was saved. */
export function* readPsReply(bytes: Uint8Array, meter: Meter): Paced<Uint8Array> {
  const reader = meter.open('PsResponseMessage', bytes);
  let code: number | undefined;
  let [errorText, data] = ['', NO_BYTES];
  while (reader.more) {
    const field = reader.field();
    if (field === 1) code = reader.int32();
    else if (field === 2) errorText = yield* readText(reader, meter, true);
    else if (field === 3) data = yield* copyOf(reader.view(), meter);
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
  code = reader.required('err_code', code);
  if (code < 0) throw serverError('err_code', code, errorText);
  return data;
}

export const psDataReader: PayloadReader<Uint8Array> = function* (message, placer) {
  const data = yield* readPsReply(message, placer.meter);
  yield* placer.skip(placer.remaining);
  return data;
};

/** Reads exactly `place`, and then `padding` bytes that mean nothing. */
export function psValuesReader(place: Elements, padding = 0): PayloadReader<void> {
  return function* (message, placer) {
    yield* readPsReply(message, placer.meter);
    const wanted = place.length + padding;
    if (placer.remaining !== wanted) {
      throw fieldError(
        'MISMATCH',
        'attachment_size',
        placer.remaining,
        `the table's layout makes it ${wanted} bytes`,
        wanted,
      );
    }
    yield place;
    yield* placer.skip(padding);
  };
}

/** Rows of a parameter server's table, with their keys. */
export interface KeyedRows {
  /** The key of each row of `values`. */
  readonly keys: BigUint64Array;
  /** One row for each key. The tensor is yours to dispose of. */
  readonly values: Tensor<'float32'>;
}

export function* readKeyedRows(placer: Placer, width: number | undefined): Fills<KeyedRows> {
  placer.expect('the count of keys', 4);
  const header = new Uint32Array(1);
  yield new Uint8Array(header.buffer);
  const [count = 0] = header;
  const columns = width ?? (count === 0 ? 0 : Math.max(0, Math.floor((placer.remaining / count - 8) / 4)));
  const wanted = count * (8 + 4 * columns);
  if (placer.remaining !== wanted)
    throw fieldError(
      'MISMATCH',
      'the size of the rows',
      placer.remaining,
      `${count} keys with ${columns} floats each take ${wanted}`,
      wanted,
    );
  const keys = plainBytes(8 * count);
  yield keys;
  const values = placer.tensor(
    'the rows',
    { dtype: 'float32', shape: [count, columns], lod: [] },
    4 * count * columns,
  );
  yield values.elements;
  return { keys: new BigUint64Array(keys.buffer), values: values as Tensor<'float32'> };
}

/** With no width, it is worked out from the size. */
export function psGeoReader(width?: number): PayloadReader<KeyedRows> {
  return function* (message, placer) {
    yield* readPsReply(message, placer.meter);
    return yield* readKeyedRows(placer, width);
  };
}
