// Messages whose large fields are referred to and not copied.
import type { IOBuf } from '../buffer/iobuf.js';
import { DELIMITED } from './reader.js';
import { ProtoWriter } from './writer.js';

const writer = new ProtoWriter();

/** Appends a length-delimited field, taking `body` as its value. */
export function appendField(out: IOBuf, field: number, body: IOBuf): IOBuf {
  return out.appendCopy(writer.begin().tag(field, DELIMITED).varint(body.length).finish()).appendMove(body);
}

/** Runs `build` on `out`, which is emptied if that throws. */
export function built(out: IOBuf, build: (out: IOBuf) => unknown): IOBuf {
  try {
    build(out);
    return out;
  } catch (thrown) {
    out.dispose();
    throw thrown;
  }
}
