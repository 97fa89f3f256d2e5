import { channel } from 'node:diagnostics_channel';
import type { TensorwireError } from '../core/errors.js';
import type { RequestMeta } from '../protocol/meta.js';

/** Published as a call starts, and again, as the same object with its last fields set, when it ends. */
export interface CallEvent extends Readonly<RequestMeta> {
  /** The other end. A client learns it by the end. */
  peer: string | undefined;
  durationMs?: number;
  error?: TensorwireError | undefined;
  /** For a client: how many times it was tried. */
  attempts?: number;
}

export const CLIENT_START = channel('tensorwire:client:start');
export const CLIENT_END = channel('tensorwire:client:end');
export const SERVER_START = channel('tensorwire:server:start');
export const SERVER_END = channel('tensorwire:server:end');
