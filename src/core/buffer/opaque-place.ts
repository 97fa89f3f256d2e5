import { IOBuf } from './iobuf.js';
import { allocate, free } from './pool.js';

/** Memory that a socket fills and that then becomes an IOBuf, with no copy. */
export class OpaquePlace {
  readonly place: Uint8Array;

  /** Above `warmBytes` it takes no idle pool memory, and is resident only as it is filled. */
  constructor(byteLength: number, warmBytes: number) {
    this.place = allocate(byteLength, byteLength <= warmBytes ? 'any' : 'untouched');
  }

  /** Call once it is full. The IOBuf is then the only holder of the memory. */
  seal(out = new IOBuf()): IOBuf {
    out.appendRef(this.place);
    this.dispose();
    return out;
  }

  dispose(): void {
    free(this.place);
  }
}
