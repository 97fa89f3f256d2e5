import { channel } from 'node:diagnostics_channel';
import type { TensorwireError } from '../core/errors.js';
import type { RequestMeta } from '../protocol/meta.js';

/**
 * Describes a call on the diagnostics channels `tensorwire:client:start`, `tensorwire:server:start` and their `:end`
 * counterparts. A call's start and end publish the same object.
 */
export interface CallEvent extends Readonly<RequestMeta> {
  /** The address of the other end. On a client it is set by the time that the call ends. */
  peer: string | undefined;
  /** How long the call took, in milliseconds. It is set when the call ends. */
  durationMs?: number;
  /** Why the call failed, if it did. It is set when the call ends. */
  error?: TensorwireError | undefined;
  /** On a client, the number of times that the call was tried. It is set when the call ends. */
  attempts?: number;
}

export const CLIENT_START = channel('tensorwire:client:start');
export const CLIENT_END = channel('tensorwire:client:end');
export const SERVER_START = channel('tensorwire:server:start');
export const SERVER_END = channel('tensorwire:server:end');
