import type { Device } from '../device/device.js';
import { SelectedRows } from './selected-rows.js';
import { Tensor } from './tensor.js';

export function onGpu(value: unknown): value is Tensor | SelectedRows {
  const tensor: unknown = value instanceof SelectedRows ? value.values : value;
  return tensor instanceof Tensor && tensor.device !== 'cpu';
}

/**
 * For work that has to read elements. Gives `use` the values, with a host copy in place of each that is `wanted` and on
 * a GPU, and disposes of the copies afterwards. With none such, `use` runs before this returns.
 */
export async function withHostCopies<const T extends readonly unknown[], R>(
  values: T,
  use: (values: T) => R | Promise<R>,
  wanted: (value: Tensor | SelectedRows) => boolean = () => true,
): Promise<R> {
  const copies: (Tensor | SelectedRows)[] = [];
  const readable = [...values];
  try {
    for (const [index, value] of values.entries())
      if (onGpu(value) && wanted(value)) copies.push((readable[index] = await value.to('cpu')));
    return await use(readable as unknown as T);
  } finally {
    for (const copy of copies) copy.dispose();
  }
}

/** The value itself if it is there already; else a copy, and the value is disposed of even if that fails. */
export async function movedTo<T extends Tensor | SelectedRows>(
  value: T,
  device: Device,
  signal?: AbortSignal,
): Promise<T> {
  const given: Tensor | SelectedRows = value;
  if ((given.kind === 'dense' ? given : given.values).device === device) return value;
  try {
    return (await value.to(device, { signal })) as T;
  } finally {
    value.dispose();
  }
}
