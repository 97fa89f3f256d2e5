import type { IOBuf } from '../../core/buffer/iobuf.js';
import type { TensorwireError } from '../../core/errors.js';
import type { MessageLimits } from '../../schema/payload/limits.js';
import type { ByteRun } from './byte-run.js';
import type { StreamSettings } from './options.js';

/** Our end of one stream, as a protocol provides it. */
export interface MessageStream {
  readonly peer: string;
  readonly settings: StreamSettings;
  readonly limits: Required<MessageLimits>;
  /** How much idle pool memory the next tensor may take: see `Placement`. */
  readonly warmBytes: number;
  /** The largest message that goes in one frame, and that a peer with our own limits takes. */
  readonly chunkSize: number;
  /** Resolves when it has ended, with the reason if that was not in order. */
  readonly ended: Promise<TensorwireError | undefined>;
  readonly over: boolean;
  /** Set by a handler that has passed it on, so that it is not closed when that returns. */
  outlivesHandler: boolean;
  readonly inbox: {
    /** The next message, or undefined after an orderly end. One `take` or `fill` may run at a time. */
    take(): Promise<IOBuf | undefined>;
    /** Leads the next messages into a run's places. */
    fill(run: ByteRun): Promise<void>;
    /** Drops the messages that have come. */
    clear(): void;
  };
  /** Takes `data`, and resolves when it has been written. */
  write(data: IOBuf): Promise<void>;
  /** Closes once all has been written. With `discard`, messages are dropped from now on. */
  finish(discard: boolean): void;
  abort(error: TensorwireError): void;
}
