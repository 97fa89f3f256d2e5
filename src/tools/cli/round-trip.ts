// The demo's work: push a model, fetch it back, compare, and measure.
import { performance } from 'node:perf_hooks';
import { isDeepStrictEqual } from 'node:util';
import { ignore } from '../../core/abort.js';
import type { Device } from '../../core/device/device.js';
import { memoryStats } from '../../core/device/memory.js';
import { TensorwireError } from '../../core/errors.js';
import { withHostCopies } from '../../core/tensor/host-copies.js';
import { SelectedRows } from '../../core/tensor/selected-rows.js';
import { Tensor } from '../../core/tensor/tensor.js';
import { variableBytes, type Variable } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import type { TensorFile } from '../../files/tensor-file.js';
import { forVariable, getAll, windowed } from '../../services/paddle/bulk.js';
import type { VariableClient } from '../../services/paddle/variable-client.js';
import type { StoreClient } from '../../services/store/client/client.js';
import type { Pull } from '../../services/store/client/pull.js';
import { fileSource } from '../../services/store/client/source.js';
import type { ModelTensor } from '../../services/store/manifest.js';

export interface Leg {
  readonly seconds: number;
  /** In this process, frame headers included. */
  readonly bytesCopied: number;
}

/** One tensor of each kind, large enough to time. */
export function sampleVariables(): Map<string, ModelTensor> {
  const floats = (rows: number, width: number): Tensor => {
    const tensor = Tensor.zeros('float32', [rows, width]);
    const { data } = tensor;
    for (let index = 0; index < data.length; index++) data[index] = Math.sin(index);
    return tensor;
  };
  const wordIds = BigInt64Array.from({ length: 9 }, (_, index) => 2n ** 53n + BigInt(index));
  const rowIds = Array.from({ length: 4096 }, (_, index) => (index * 7919) % 1_000_000);
  return new Map<string, ModelTensor>([
    ['fc.weight', floats(4096, 2048)],
    [
      'words',
      Tensor.wrap(wordIds, [9, 1], {
        lod: [
          [0, 2, 3],
          [0, 4, 6, 9],
        ],
      }),
    ],
    ['embedding@GRAD', new SelectedRows(floats(4096, 256), rowIds, 1_000_000)],
  ]);
}

async function measure<T>(action: () => Promise<T>): Promise<[Leg, T]> {
  const copied = memoryStats().bytesCopied;
  const start = performance.now();
  const result = await action();
  return [
    { seconds: (performance.now() - start) / 1000, bytesCopied: memoryStats().bytesCopied - copied },
    result,
  ];
}

export interface Trip {
  readonly push: Leg;
  readonly fetch: Leg;
}

const MODEL = 'demo';

const changed = (name: string): TensorwireError =>
  new TensorwireError('MISMATCH', `${show(name)} came back changed`, { field: 'name', value: name });

/** One of the two services that can take tensors there and back. */
interface Carrier {
  push(tensors: ReadonlyMap<string, ModelTensor>): Promise<unknown>;
  fetch(names: readonly string[]): Promise<ReadonlyMap<string, Variable>>;
}

export const asVariables = (client: VariableClient): Carrier => ({
  push: (tensors) =>
    windowed(
      tensors,
      ([, tensor]) => variableBytes(tensor),
      ([name, tensor]) => forVariable(name, () => client.send(name, tensor)),
    ),
  fetch: (names) => getAll(client, names, undefined, ignore),
});

export const asModel = (client: StoreClient): Carrier => ({
  push: (tensors) => client.push(MODEL, tensors),
  async fetch() {
    const { tensors } = await client.pull(MODEL);
    await client.delete(MODEL);
    return tensors;
  },
});

/** Sends the tensors from `device`. Throws `MISMATCH` unless every one comes back bit for bit. */
export async function tensorsTrip(
  carrier: Carrier,
  tensors: ReadonlyMap<string, ModelTensor>,
  device: Device,
): Promise<Trip> {
  const placed = new Map(tensors);
  for (const [name, tensor] of device === 'cpu' ? [] : tensors) placed.set(name, await tensor.to(device));
  const [push] = await measure(() => carrier.push(placed));
  if (device !== 'cpu') for (const tensor of placed.values()) tensor.dispose();
  const [fetch, fetched] = await measure(() => carrier.fetch([...tensors.keys()]));
  try {
    for (const [name, tensor] of tensors)
      if (!(await withHostCopies([fetched.get(name)], ([onHost]) => tensor.equals(onHost))))
        throw changed(name);
    return { push, fetch };
  } finally {
    for (const tensor of fetched.values()) tensor.dispose();
  }
}

/** The same for a file and its metadata, with a few ranges in memory. Both legs' times include reading the file. */
export async function fileTrip(client: StoreClient, file: TensorFile): Promise<Trip> {
  const [push] = await measure(() => client.pushFile(MODEL, file));
  const source = await fileSource(file);
  const compare = async (pull: Pull): Promise<void> => {
    if (!isDeepStrictEqual([...pull.version.metadata], [...file.metadata])) throw changed('__metadata__');
    for (const [index, info] of source.infos.entries())
      if (!isDeepStrictEqual({ ...info, rowIds: info.rowIds }, { rowIds: undefined, ...pull.infos[index] }))
        throw changed(info.name);
    for await (const { batch, bytes } of pull.batches(source.infos)) {
      const original = await source.bytesOf(batch);
      for (const { info, length } of batch.ranges) {
        const parts = [original.cut(length), bytes.cut(length)] as const;
        if (!parts[0].equals(parts[1])) throw changed(info.name);
        for (const part of parts) part.dispose();
      }
    }
  };
  const [fetch] = await measure(() => client.withPull(MODEL, {}, compare).finally(() => source.close()));
  // Otherwise the server would need room for two.
  await client.delete(MODEL);
  return { push, fetch };
}
