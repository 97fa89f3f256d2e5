// Stands in for what a browser has nothing like: the addon, node:fs, node:os, node:v8 and node:zlib.
import { TensorwireError } from '../core/errors.js';

const lacking = (what: string): TensorwireError =>
  new TensorwireError('UNSUPPORTED', `a browser has no ${what}`);

const refusing = (what: string) => (): never => {
  throw lacking(what);
};

export const loadAddon = (): unknown => lacking('native addon, which shared memory and GPUs need');
export const optionalAddon = (): undefined => undefined;

const descriptors = refusing('file descriptors');
export { descriptors as readSync, descriptors as writevSync };
export const constants = { errno: { EAGAIN: 11 } };

/** A page has no standard way to learn its limit, so this is assumed. */
export const getHeapStatistics = (): { heap_size_limit: number } => ({ heap_size_limit: 2 ** 31 });

const zlib = refusing('gzip or zlib that works synchronously; use snappy');
export { zlib as deflate, zlib as deflateSync, zlib as gzip, zlib as gzipSync };
export { zlib as inflate, zlib as inflateSync, zlib as gunzip, zlib as gunzipSync };
