import { checkDuration, checkFunction } from '../base/checks.js';
import type { TensorwireError } from '../base/errors.js';
import { checkLimits, type FrameLimits } from '../wire/limits.js';

export interface ConnectionOptions extends FrameLimits {
  /** Closes a connection on which a half-read or half-written frame has not moved for this long: 30 s. */
  readonly stallTimeoutMs?: number;
}

export type ConnectionSettings = Required<ConnectionOptions>;

export function checkConnectionOptions(options: ConnectionOptions): ConnectionSettings {
  return {
    ...checkLimits(options),
    stallTimeoutMs: checkDuration('stallTimeoutMs', options.stallTimeoutMs ?? 30_000),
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
