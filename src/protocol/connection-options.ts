import { checkDuration, checkFunction } from '../core/checks.js';
import type { TensorwireError } from '../core/errors.js';
import { checkMessageLimits, type MessageLimits } from '../schema/payload/limits.js';
import { checkRdma, type RdmaMode, type RdmaOptions, type RdmaSettings } from '../transport/rdma-options.js';
import { checkSharedMemory } from '../transport/upgrade.js';
import { checkLimits, type FrameLimits } from './limits.js';

/** The limits and the transports that both channels and servers take. */
export interface ConnectionOptions extends FrameLimits, MessageLimits {
  /**
   * Closes a connection on which a half-read or half-written frame has not moved for this many milliseconds, or whose
   * peer has vanished for that long. The default is 30 s.
   */
  readonly stallTimeoutMs?: number;
  /**
   * Whether a connection between two tensorwire processes on one host moves to shared memory. The default is true,
   * unless `TENSORWIRE_SHM=0` is set.
   */
  readonly sharedMemory?: boolean;
  /** Carries baidu_std over RDMA, as brpc does. It is off by default. A server still answers TCP on the same port. */
  readonly rdma?: RdmaMode | RdmaOptions | false;
}

export interface ConnectionSettings extends Required<Omit<ConnectionOptions, 'rdma'>> {
  readonly rdma: RdmaSettings | undefined;
}

export function checkConnectionOptions(options: ConnectionOptions): ConnectionSettings {
  return {
    ...checkLimits(options),
    ...checkMessageLimits(options),
    stallTimeoutMs: checkDuration('stallTimeoutMs', options.stallTimeoutMs ?? 30_000),
    sharedMemory: checkSharedMemory(options.sharedMemory),
    rdma: checkRdma(options.rdma),
  };
}

/** Calls an `onError` option later, so that what it does or throws cannot land in the middle of a frame. */
export function reporterFor(
  onError: ((error: TensorwireError) => void) | undefined,
): (error: TensorwireError) => void {
  if (onError !== undefined) checkFunction('onError', onError);
  return (error) => {
    if (onError) process.nextTick(onError, error);
  };
}
