import { checkInteger, checkObject } from '../../../core/checks.js';

export interface PipeOptions {
  /** A write waits while this many bytes have been sent and not yet read by the peer: 2 MiB. */
  readonly windowSize?: number;
  /** How many writes, and how many reads, may be in progress: 4096. More are refused. */
  readonly maxQueued?: number;
  /** The most new memory that one `read` allocates: 4 GiB. */
  readonly maxMessageSize?: number;
  /** The largest descriptor, with all its metadata, to send or accept: 16 MiB. At least 1 MiB. */
  readonly maxDescriptorSize?: number;
  /** @internal As for a `Method`: with false, tensors are copied both ways even at a `shm://` address. */
  readonly shares?: boolean;
}

export type PipeSettings = Required<PipeOptions>;

const MiB = 1024 * 1024;

export function pipeSettings(options: PipeOptions): PipeSettings {
  checkObject('options', options);
  const {
    windowSize = 2 * MiB,
    maxQueued = 4096,
    maxMessageSize = 2 ** 32,
    maxDescriptorSize = 16 * MiB,
  } = options;
  return {
    windowSize: checkInteger('windowSize', windowSize, 1),
    maxQueued: checkInteger('maxQueued', maxQueued, 1),
    maxMessageSize: checkInteger('maxMessageSize', maxMessageSize),
    maxDescriptorSize: checkInteger('maxDescriptorSize', maxDescriptorSize, MiB, 256 * MiB),
    shares: options.shares ?? true,
  };
}
