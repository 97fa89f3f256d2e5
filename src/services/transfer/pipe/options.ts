import { checkInteger, checkObject } from '../../../core/checks.js';

/** The flow control and the limits of a pipe. */
export interface PipeOptions {
  /** A write waits while this many bytes are unread by the peer. The default is 2 MiB. */
  readonly windowSize?: number;
  /** The most writes, and the most reads, in progress at once. Further ones are refused. The default is 4096. */
  readonly maxQueued?: number;
  /** The most bytes of new memory that one `read` allocates. The default is 4 GiB. */
  readonly maxMessageSize?: number;
  /** The most bytes in a descriptor with all its metadata, from 1 MiB to 256 MiB. The default is 16 MiB. */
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
