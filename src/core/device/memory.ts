// The counters and the limits of every pool.
import type { HostStats } from '../buffer/backend.js';
import { addon } from '../buffer/native.js';
import { hostStats } from '../buffer/pool.js';
import { sharedBytes } from '../buffer/shared.js';
import { checkInteger } from '../checks.js';
import { checkDevice, ordinalOf, type Device } from './device.js';
import { cuda } from './native.js';

/** The memory counters that `memoryStats` returns. */
export interface MemoryStats extends HostStats {
  /** The bytes of shared memory that this process has mapped, for tensors and for connections. */
  readonly sharedBytes: number;
  /** The bytes that this process has registered for RDMA, and so pinned. */
  readonly registeredBytes: number;
  /** The bytes of GPU memory that this process's tensors and transfers hold. */
  readonly deviceBytes: number;
  /** The bytes of GPU memory that this process keeps idle for reuse. */
  readonly pooledDeviceBytes: number;
}

/** Returns how much memory is in use, idle and shared right now, and how many bytes have been copied. */
export function memoryStats(): MemoryStats {
  return {
    ...hostStats(),
    sharedBytes: sharedBytes(),
    registeredBytes: addon.rdmaRegisteredBytes?.() ?? 0,
    ...cuda.cudaStats(),
  };
}

/**
 * Sets how many idle bytes the process keeps for reuse on a device, and frees any excess. The limit starts at 256 MiB
 * on the CPU and 1 GiB on each GPU.
 */
export function setPoolLimit(bytes: number, device: Device = 'cpu'): void {
  checkInteger('bytes', bytes);
  const checked = checkDevice(device);
  if (checked === 'cpu') addon.setPoolLimit(bytes);
  else cuda.cudaSetPoolLimit(ordinalOf(checked), bytes);
}
