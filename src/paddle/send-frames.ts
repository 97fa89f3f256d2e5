import { IOBuf } from '../buffer/iobuf.js';
import { encodeFluid } from '../codec/fluid-encode.js';
import type { TensorEntry } from '../files/entry.js';
import { CRC32C } from '../wire/checksum.js';
import { compressTypeOf, type Compression } from '../wire/compression.js';
import { encodeFrame } from '../wire/encode-frame.js';
import { forVariable } from './bulk.js';
import { SEND_VARIABLE } from './fluid-service.js';

export interface SendFramesOptions {
  readonly anyDtype: boolean;
  readonly maxBodySize: number;
  readonly compression: Compression | undefined;
  readonly checksum: boolean;
}

/** The `SendVariable` call for each tensor, with ids from 1. Each is read only when its frame is asked for. */
export async function* sendFrames(
  entries: readonly TensorEntry[],
  options: SendFramesOptions,
): AsyncGenerator<IOBuf, void, void> {
  const { anyDtype, maxBodySize, compression, checksum } = options;
  const shared = {
    request: SEND_VARIABLE,
    compressType: compressTypeOf(compression),
    checksumType: checksum ? CRC32C : 0,
  };
  for (const [index, entry] of entries.entries()) {
    const variable = await entry.read();
    yield await forVariable(entry.name, () => {
      let attachment = new IOBuf();
      try {
        const encoded = encodeFluid(entry.name, variable, { anyDtype });
        attachment = encoded.attachment;
        return encodeFrame(
          { meta: { ...shared, correlationId: BigInt(index + 1) }, ...encoded },
          { maxBodySize },
        );
      } finally {
        // The frame holds the memory for as long as it needs it.
        attachment.dispose();
        variable.dispose();
      }
    });
  }
}
