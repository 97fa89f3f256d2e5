// Where a push takes its bytes from: tensors in memory, or a file that is read once, a batch at a time.
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { allocate, free } from '../../../core/buffer/pool.js';
import { invalid } from '../../../core/checks.js';
import { variableMap, type NamedVariables } from '../../../core/tensor/variable.js';
import type { ElementReader, TensorEntry } from '../../../files/entry.js';
import { elementsIn } from '../../../files/layout.js';
import type { TensorFile } from '../../../files/tensor-file.js';
import { checkName } from '../../../schema/payload/paced-fields.js';
import { infoOf, type TensorInfo } from '../manifest.js';
import { bufferedSize } from './batch-size.js';
import type { Batch, Indexed } from './batches.js';

export interface Source {
  readonly infos: readonly Indexed[];
  /** The size that a batch should have, given the one that suits the connection. */
  batchBytes(wanted: number): number;
  /** The batches are asked for in order, one at a time. The result is the caller's to dispose of. */
  bytesOf(batch: Batch): Promise<IOBuf>;
  close(): Promise<void>;
}

const indexed = (infos: readonly TensorInfo[]): Indexed[] =>
  infos.map((info, index) => ({ ...info, name: checkName('name', info.name), index }));

/** It refers to the tensors' memory from now on, so disposing of them is safe. */
export function memorySource(tensors: NamedVariables): Source {
  const variables = variableMap('tensors', tensors);
  const infos = indexed(
    Array.from(variables, ([name, variable]) => {
      if (variable.kind === 'nccl-id') throw invalid('tensors', name, 'that is an NCCL id, and no tensor');
      if (variable.kind === 'selected-rows') variable.check();
      return infoOf(name, variable);
    }),
  );
  const all = elementsIn(variables, [...variables.keys()]);
  return {
    infos,
    batchBytes: (wanted) => wanted,
    bytesOf: ({ byteLength }) => Promise.resolve(all.cut(byteLength)),
    close: () => (all.dispose(), Promise.resolve()),
  };
}

/** Only reading a SelectedRows gives its row ids. */
async function describe(entry: TensorEntry): Promise<TensorInfo> {
  const { name, kind, dtype, shape, lod, byteLength } = entry;
  if (kind === 'dense') return { name, dtype, shape, lod, byteLength };
  const rows = await entry.read();
  const info = infoOf(name, rows);
  rows.dispose();
  return info;
}

/** The file stays open, and the caller's. */
export async function fileSource({ entries }: TensorFile): Promise<Source> {
  const infos: TensorInfo[] = [];
  for (const entry of entries) infos.push(await describe(entry));
  let reader: ElementReader | undefined;
  const close = async (): Promise<void> => {
    await reader?.close();
    reader = undefined;
  };
  const bytesOf = async ({ ranges, byteLength }: Batch): Promise<IOBuf> => {
    const bytes = allocate(byteLength, 'any');
    try {
      let at = 0;
      for (const { info, offset, length } of ranges) {
        if (offset === 0) await close();
        reader ??= (entries[info.index] as TensorEntry).open();
        await reader.fill(bytes.subarray(at, (at += length)));
      }
      return new IOBuf().appendRef(bytes);
    } finally {
      free(bytes);
    }
  };
  return { infos: indexed(infos), batchBytes: bufferedSize, bytesOf, close };
}
