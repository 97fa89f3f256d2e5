import type { TensorwireError } from '../../core/errors.js';
import type { Frame } from '../../protocol/baidu-std/wire/frame-parser.js';
import type { RequestMeta } from '../../protocol/meta.js';

/** Where a frame was found. */
export interface Origin {
  readonly path: string;
  /** In a packet capture, the two ends as `host:port`, and when its last byte was seen. */
  readonly from?: string;
  readonly to?: string;
  readonly time?: number | undefined;
}

export interface FoundFrame {
  readonly type: 'frame';
  /** Its offset counts from the start of its file, or of its direction of a connection. The taker disposes of it. */
  readonly frame: Frame;
  readonly origin: Origin;
  /** For a reply, the call that it answers, if that was captured. */
  readonly call?: RequestMeta | undefined;
}

/** A fault means that something was wrong or missing; a note only says what was passed over. */
export type Finding =
  | FoundFrame
  | { readonly type: 'fault'; readonly error: TensorwireError }
  | { readonly type: 'note'; readonly text: string };

export type Report = (finding: Finding) => void;
