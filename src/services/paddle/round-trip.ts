// The demo's work: push variables, fetch them back, compare, and measure.
import { performance } from 'node:perf_hooks';
import type { Device } from '../../core/device/device.js';
import { memoryStats } from '../../core/device/memory.js';
import { TensorwireError } from '../../core/errors.js';
import { withHostCopies } from '../../core/tensor/host-copies.js';
import { SelectedRows } from '../../core/tensor/selected-rows.js';
import { Tensor } from '../../core/tensor/tensor.js';
import { variableBytes, type Variable } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import { forVariable, getAll, windowed } from './bulk.js';
import type { VariableClient } from './variable-client.js';

export interface Leg {
  readonly seconds: number;
  /** In this process, frame headers included. */
  readonly bytesCopied: number;
}

/** One variable of each kind, large enough to time. */
export function sampleVariables(): Map<string, Variable> {
  const floats = (rows: number, width: number): Tensor => {
    const tensor = Tensor.zeros('float32', [rows, width]);
    const { data } = tensor;
    for (let index = 0; index < data.length; index++) data[index] = Math.sin(index);
    return tensor;
  };
  const wordIds = BigInt64Array.from({ length: 9 }, (_, index) => 2n ** 53n + BigInt(index));
  const rowIds = Array.from({ length: 4096 }, (_, index) => (index * 7919) % 1_000_000);
  return new Map<string, Variable>([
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

/** Sends the variables from `device`. Throws `MISMATCH` unless every one comes back bit for bit. */
export async function roundTrip(
  client: VariableClient,
  variables: ReadonlyMap<string, Variable>,
  device: Device,
): Promise<{ push: Leg; fetch: Leg }> {
  const placed = new Map(variables);
  for (const [name, variable] of device === 'cpu' ? [] : variables)
    if (variable.kind !== 'nccl-id') placed.set(name, await variable.to(device));
  const [push] = await measure(() =>
    windowed(
      placed,
      ([, variable]) => variableBytes(variable),
      ([name, variable]) => forVariable(name, () => client.send(name, variable)),
    ),
  );
  if (device !== 'cpu') for (const variable of placed.values()) variable.dispose();
  const [fetch, fetched] = await measure(() => getAll(client, [...variables.keys()]));
  try {
    for (const [name, variable] of variables) {
      if (await withHostCopies([fetched.get(name)], ([onHost]) => variable.equals(onHost))) continue;
      const text = `variable ${show(name)} came back changed`;
      throw new TensorwireError('MISMATCH', text, { field: 'name', value: name });
    }
    return { push, fetch };
  } finally {
    for (const variable of fetched.values()) variable.dispose();
  }
}
