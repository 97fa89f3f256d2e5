// nghttp2 1.67 and 1.68 end a whole connection once about a thousand frames have come for streams that we have reset. So
// with those, a stream that the peer is still sending on is reset late, and what comes meanwhile is dropped.
import type { Http2Stream } from 'node:http2';
// Not the globals, which a user's fake timers would replace.
import { clearInterval, setInterval } from 'node:timers';
import { OTHER_RUNTIME } from '../../core/runtime.js';

/** Deno does the same, though it gives a later version. */
const COUNTS_LATE_FRAMES = /^1\.6[78]\./.test(process.versions.nghttp2 ?? '') || OTHER_RUNTIME === 'Deno';
const LOOK_MS = 10;
const MAX_LOOKS = 100;

/** Calls `reset` within a second, unless the stream closes by itself. One that is `endless` is only left to use its window up. */
export function resetWhenSafe(stream: Http2Stream, endless: boolean, reset: () => void): void {
  if (!COUNTS_LATE_FRAMES) {
    reset();
    return;
  }
  let [looks, window] = [0, NaN];
  const isQuiet = (): boolean => window === (window = stream.pause().state.localWindowSize ?? 0);
  const look = (): void => {
    if (++looks < MAX_LOOKS && !(endless && isQuiet())) return;
    clearInterval(timer);
    reset();
  };
  const timer = setInterval(look, LOOK_MS).unref();
  stream.on('close', () => {
    clearInterval(timer);
  });
}
