// A file's tensors as the calls that each dialect's client would make of them.
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { invalid } from '../../core/checks.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import type { TensorEntry } from '../../files/entry.js';
import { encodeFrame } from '../../protocol/baidu-std/wire/encode-frame.js';
import { CRC32C } from '../../protocol/checksum.js';
import { compressTypeOf, type Compression } from '../../protocol/compression.js';
import type { RequestMeta } from '../../protocol/meta.js';
import type { Packed } from '../../schema/payload/raw.js';
import { forVariable } from './bulk.js';
import { encodeFluid } from './codec/fluid-encode.js';
import { encodePsCommand } from './codec/ps-command.js';
import { denseWrites, sparsePulls, sparseWrites, type Part } from './ps/commands.js';
import { keyWords, route } from './ps/keys.js';
import type { Tables } from './ps/tables.js';
import { PS_COMMAND, SEND_VARIABLE } from './services.js';

export type PackedCall = Packed & { readonly method: RequestMeta };

export interface FrameOptions {
  readonly maxBodySize: number;
  readonly compression: Compression | undefined;
  readonly checksum: boolean;
}

/** With ids from 1. */
export async function* framesOf(
  calls: AsyncIterable<PackedCall> | Iterable<PackedCall>,
  { maxBodySize, compression, checksum }: FrameOptions,
): AsyncGenerator<IOBuf, void, void> {
  const shared = { compressType: compressTypeOf(compression), checksumType: checksum ? CRC32C : 0 };
  let correlationId = 0n;
  for await (const call of calls) {
    try {
      const { method: request, attachment, messageTail = 0 } = call;
      const message = Buffer.concat([call.message, attachment.cutBytes(messageTail)]);
      yield encodeFrame(
        { meta: { ...shared, request, correlationId: ++correlationId }, message, attachment },
        { maxBodySize },
      );
    } finally {
      call.attachment.dispose();
    }
  }
}

/** A call for each tensor, which is read only when its call is asked for. */
export async function* fluidCalls(
  entries: readonly TensorEntry[],
  anyDtype: boolean,
): AsyncGenerator<PackedCall, void, void> {
  for (const entry of entries) {
    const variable = await entry.read();
    // The call holds the memory for as long as it needs it.
    yield await forVariable(entry.name, () => ({
      method: SEND_VARIABLE,
      ...encodeFluid(entry.name, variable, { anyDtype }),
    })).finally(variable.dispose.bind(variable));
  }
}

function psParts(
  tensors: ReadonlyMap<string, Tensor>,
  tables: Tables,
  name: number | string,
  maxBodySize: number,
): Part[] {
  const table = tables.ofKind(name, 'dense', 'sparse', 'geo');
  const [keys, values, gradients] = ['keys', 'values', 'gradients'].map((key) => tensors.get(key));
  const rows = gradients ?? values;
  if (table.kind === 'dense') {
    const [only, another] = tensors.values();
    if (only && !another)
      return denseWrites(gradients ? 'pushDense' : 'setDense', table, tables.servers, only);
  } else if (keys && tensors.size === (rows ? 2 : 1)) {
    const routing = route(keyWords(keys), table, tables.servers);
    if (rows === undefined) return sparsePulls(table, routing, false, maxBodySize);
    if (gradients ?? table.kind === 'geo')
      return sparseWrites(gradients ? 'pushSparse' : 'setSparse', table, routing, rows, {}, maxBodySize);
  }
  throw invalid(
    "the file's tensors",
    [...tensors.keys()],
    'a dense table takes one, and a sparse one takes "keys", alone or with "gradients"',
  );
}

/** The commands for the server of this rank. A tensor named `gradients` is pushed, `keys` alone are pulled, and others are set. */
export function* psCalls(
  tensors: ReadonlyMap<string, Tensor>,
  tables: Tables,
  table: number | string,
  rank: number,
  maxBodySize: number,
): Generator<PackedCall, void, void> {
  if (rank >= tables.servers)
    throw invalid('the rank', rank, `there are ${tables.servers} servers`, tables.servers - 1);
  for (const { server, command } of psParts(tensors, tables, table, maxBodySize))
    if (server === rank) yield { method: PS_COMMAND, ...encodePsCommand(command, 0) };
}
