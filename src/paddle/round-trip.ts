// The demo's work: push variables, fetch them back, compare, and measure.
import { performance } from 'node:perf_hooks';
import { TensorwireError } from '../base/errors.js';
import { show } from '../base/text.js';
import { memoryStats } from '../buffer/pool.js';
import { SelectedRows } from '../tensor/selected-rows.js';
import { Tensor } from '../tensor/tensor.js';
import { variableBytes, type Variable } from '../tensor/variable.js';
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

/** Throws `MISMATCH` unless every variable comes back bit for bit. */
export async function roundTrip(
  client: VariableClient,
  variables: ReadonlyMap<string, Variable>,
): Promise<{ push: Leg; fetch: Leg }> {
  const [push] = await measure(() =>
    windowed(
      variables,
      ([, variable]) => variableBytes(variable),
      ([name, variable]) => forVariable(name, () => client.send(name, variable)),
    ),
  );
  const [fetch, fetched] = await measure(() => getAll(client, [...variables.keys()]));
  const [changed] = [...variables].find(([name, variable]) => !variable.equals(fetched.get(name))) ?? [];
  for (const variable of fetched.values()) variable.dispose();
  if (changed === undefined) return { push, fetch };
  throw new TensorwireError('MISMATCH', `variable ${show(changed)} came back changed`, {
    field: 'name',
    value: changed,
  });
}
