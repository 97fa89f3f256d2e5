// The one copy between any two devices.
import { throwIfAborted, unlessAborted } from '../abort.js';
import { detachedError, stillHolds } from '../buffer/bytes.js';
import { IOBuf } from '../buffer/iobuf.js';
import { gatherInto } from './download.js';
import { cuda, submit, UNAWAITED } from './native.js';
import { isPinned } from './pinned.js';
import { appendElements, DeviceSpan, type Elements } from './span.js';
import { Upload } from './upload.js';

const WHAT = 'the copy';

async function betweenGpus(from: DeviceSpan, to: DeviceSpan, signal: AbortSignal | undefined): Promise<void> {
  const held = [from.retain(), to.retain()];
  try {
    // Each GPU keeps only its own work in order.
    if (from.device !== to.device) await from.ready();
    throwIfAborted(WHAT, signal);
    await submit(cuda.cudaCopy, from.handle, from.offset, to.handle, to.offset, from.length);
  } finally {
    for (const span of held) span.release();
  }
}

async function staged(from: Uint8Array, to: DeviceSpan, signal: AbortSignal | undefined): Promise<void> {
  const source = new IOBuf().appendRef(from);
  const upload = new Upload(to);
  try {
    while (source.length > 0) {
      const window = upload.window();
      if (window instanceof Promise) await unlessAborted(WHAT, window, signal);
      else upload.advance(source.cutTo(window));
    }
    await upload.done();
  } finally {
    upload.cancel();
    source.dispose();
  }
}

async function toPinned(from: DeviceSpan, to: Uint8Array): Promise<void> {
  const source = appendElements(new IOBuf(), from);
  const copy = submit(cuda.cudaDownload, source.native, 0, to);
  source.dispose();
  await copy;
  if (!stillHolds(to, from.length)) throw detachedError('the destination');
}

async function start(from: Elements, to: Elements, signal: AbortSignal | undefined): Promise<void> {
  if (to instanceof DeviceSpan) {
    if (from instanceof DeviceSpan) return betweenGpus(from, to, signal);
    if (!isPinned(from)) return staged(from, to, signal);
    return submit(cuda.cudaUpload, from, to.handle, to.offset);
  }
  if (from instanceof DeviceSpan && isPinned(to)) return toPinned(from, to);
  // Ranges that may overlap have to be moved in one step.
  if (from instanceof Uint8Array && from.buffer === to.buffer) to.set(from);
  else await gatherInto(appendElements(new IOBuf(), from), to, signal);
}

/** Both have one length. After an abort nothing more is queued, but what the GPU has been given still lands. */
export async function copyElements(from: Elements, to: Elements, signal?: AbortSignal): Promise<void> {
  throwIfAborted(WHAT, signal);
  if (from.length > 0) await unlessAborted(WHAT, start(from, to, signal), signal);
}

/** For a caller that cannot wait. Leave pool memory unchanged afterwards, though it may be freed; any other is copied now. */
export function queueUpload(from: Uint8Array, to: DeviceSpan): void {
  cuda.cudaUpload(UNAWAITED, from, to.handle, to.offset);
}
