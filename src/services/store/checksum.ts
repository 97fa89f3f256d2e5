import type { IOBuf } from '../../core/buffer/iobuf.js';
import { toHost } from '../../core/device/download.js';
import { TensorwireError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import { nextSlice, sliceIsOver } from '../../core/time-slice.js';
import { crc32c } from '../../protocol/checksum.js';

const PART = 4 * 1024 * 1024;

/** Continues `crc` over bytes on any device, which it consumes. The event loop turns meanwhile. */
export async function crcOf(bytes: IOBuf, crc = 0): Promise<number> {
  try {
    while (bytes.length > 0) {
      const part = bytes.cut(PART);
      const host = part.onDevice ? await toHost(part).finally(part.dispose.bind(part)) : part;
      try {
        host.visit(host.length, (view) => (crc = crc32c(view, crc)));
      } finally {
        host.dispose();
      }
      if (sliceIsOver()) await nextSlice();
    }
    return crc;
  } finally {
    bytes.dispose();
  }
}

export function checkCrc(name: string, found: number, expected: number | undefined): void {
  if (found === expected) return;
  const text = `tensor ${show(name)} is damaged: its CRC32C is ${found}, and should be ${expected ?? 'what the server did not say'}`;
  throw new TensorwireError('BAD_CHECKSUM', text, { field: 'crc32c', value: found, limit: expected });
}
