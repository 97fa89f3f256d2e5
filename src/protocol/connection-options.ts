import { checkDuration, checkFunction } from '../core/checks.js';
import type { TensorwireError } from '../core/errors.js';
import { checkMessageLimits, type MessageLimits } from '../schema/payload/limits.js';
import { checkSharedMemory } from '../transport/upgrade.js';
import { checkLimits, type FrameLimits } from './limits.js';

export interface ConnectionOptions extends FrameLimits, MessageLimits {
  /** Closes a connection on which a half-read or half-written frame has not moved for this long, or whose peer has vanished: 30 s. */
  readonly stallTimeoutMs?: number;
  /** With false, a connection to or from tensorwire on this host stays on its socket. `TENSORWIRE_SHM=0` makes that the default. */
  readonly sharedMemory?: boolean;
}

export type ConnectionSettings = Required<ConnectionOptions>;

export function checkConnectionOptions(options: ConnectionOptions): ConnectionSettings {
  return {
    ...checkLimits(options),
    ...checkMessageLimits(options),
    stallTimeoutMs: checkDuration('stallTimeoutMs', options.stallTimeoutMs ?? 30_000),
    sharedMemory: checkSharedMemory(options.sharedMemory),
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
