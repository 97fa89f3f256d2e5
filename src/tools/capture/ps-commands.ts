// The parameter server's commands and replies, read without their tables' layouts.
import { asBuffer, NO_BYTES } from '../../core/buffer/bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { plainBytes } from '../../core/buffer/pool.js';
import { fieldError, limitError } from '../../core/errors.js';
import { ProtoReader } from '../../core/protobuf/reader.js';
import type { DType } from '../../core/tensor/dtype.js';
import type { Shape } from '../../core/tensor/shape.js';
import { Tensor } from '../../core/tensor/tensor.js';
import type { PayloadReader } from '../../schema/payload/filling.js';
import { PS_COMMANDS, readKeyedRows, readPsReply } from '../../services/paddle/codec/ps-command.js';

const MAX_PARAMS = 1024;

export interface CapturedCommand {
  readonly command: string;
  readonly tableId: number | undefined;
  readonly clientId: number | undefined;
  readonly params: readonly (number | string)[];
}

const COUNTED: readonly string[] = ['pullDense', 'pullSparse', 'pushSparse', 'setSparse'];

const copyOf = (bytes: Uint8Array, dtype: DType, shape?: Shape): Tensor =>
  Tensor.wrap(new Uint8Array(bytes), shape, { dtype });

/** Copies `bytes` out as rows of equal width, having checked that they divide. */
function rowsIn(bytes: Uint8Array, rows: number | undefined): Tensor {
  if (bytes.length % (4 * (rows ?? 1)) !== 0 && bytes.length > 0) {
    const rule = `it must be ${rows ?? 1} equal rows of floats`;
    throw fieldError('BAD_VARIABLE', 'the size of the values', bytes.length, rule);
  }
  return copyOf(bytes, 'float32', rows ? [rows, bytes.length / 4 / rows] : undefined);
}

export function decodePsCommand(
  message: Uint8Array,
  attachment: IOBuf,
): { command: CapturedCommand; tensors: [string, Tensor][] } {
  const reader = new ProtoReader('PsRequestMessage', message);
  const numbers = new Map<number, number>();
  const given: Buffer[] = [];
  let data = NO_BYTES;
  while (reader.more) {
    const field = reader.field();
    if (field === 3 && given.push(asBuffer(reader.view())) > MAX_PARAMS)
      throw limitError('params.length', given.length, MAX_PARAMS);
    else if (field === 5) data = reader.view();
    else if (field === 1 || field === 2 || field === 4) numbers.set(field, reader.int32() >>> 0);
    else if (field !== 3) reader.skip();
  }
  const id = reader.required('cmd_id', numbers.get(1));
  const name = Object.entries(PS_COMMANDS).find(([, known]) => known === id)?.[0] ?? String(id);
  const params = given.map((param) =>
    COUNTED.includes(name) && param.length === 4 ? param.readUInt32LE() : param.toString(),
  );
  const command = { command: name, tableId: numbers.get(2), clientId: numbers.get(4), params };
  const payload = asBuffer(name === 'setDense' || name === 'pullSparse' ? attachment.toBytes() : data);
  const dense = name === 'setDense' || name === 'pushDense';
  if (payload.length === 0 || !(dense || name.endsWith('Sparse'))) return { command, tensors: [] };
  const count = dense ? (payload.length < 4 ? 0 : payload.readUInt32LE()) : Number(params[0]);
  const size = dense
    ? 4 + 4 * count
    : name === 'pullSparse'
      ? 1 + 12 * count
      : Math.max(payload.length, 8 * count);
  if (payload.length !== size) {
    const rule = `a count of ${count} does not make that`;
    throw fieldError('BAD_VARIABLE', 'the size of the payload', payload.length, rule, size);
  }
  if (dense) return { command, tensors: [['values', rowsIn(payload.subarray(4), undefined)]] };
  const start = Number(name === 'pullSparse');
  const keys = copyOf(payload.subarray(start, start + 8 * count), 'uint64');
  const rest = payload.subarray(start + 8 * count);
  const other: [string, Tensor] = start
    ? ['counts', copyOf(rest, 'uint32')]
    : ['values', rowsIn(rest, count)];
  return { command, tensors: [['keys', keys], other] };
}

/** The tensors in a captured reply to `command`, which may not have been captured itself. */
export function capturedReplyReader(command: CapturedCommand | undefined): PayloadReader<[string, Tensor][]> {
  return function* (message, placer) {
    yield* readPsReply(message, placer.meter);
    if (command?.command === 'pullGeo' && placer.remaining > 0) {
      const { keys, values } = yield* readKeyedRows(placer, undefined);
      return [
        ['keys', Tensor.wrap(keys)],
        ['values', values],
      ];
    }
    const bytes = plainBytes(placer.remaining);
    yield bytes;
    if (bytes.length === 0) return [];
    const rows = command?.command === 'pullSparse' ? Number(command.params[0]) : undefined;
    return [['values', rowsIn(bytes, rows)]];
  };
}
