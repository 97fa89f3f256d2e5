// The format spelled out a second time, so that tests do not rest on our own reader and writer.
import { readFileSync, writeFileSync } from 'node:fs';

export function safetensorsBytes(header, data = []) {
  const json = Buffer.from(typeof header === 'string' ? header : JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, Buffer.from(data)]);
}

/** `tensors` maps a name to `[dtype, shape, bytes]`. */
export function saveSafetensors(path, tensors) {
  let end = 0;
  const header = Object.entries(tensors).map(([name, [dtype, shape, { length }]]) => [
    name,
    { dtype, shape, data_offsets: [end, (end += length)] },
  ]);
  writeFileSync(
    path,
    safetensorsBytes(
      Object.fromEntries(header),
      Buffer.concat(Object.values(tensors).map(([, , bytes]) => bytes)),
    ),
  );
  return path;
}

/** The inverse of `saveSafetensors`. Each `bytes` is a view of the whole file, so its `byteOffset` is its place there. */
export function loadSafetensors(path) {
  const file = Buffer.from(new Uint8Array(readFileSync(path)).buffer);
  const start = 8 + Number(file.readBigUInt64LE());
  const entries = Object.entries(JSON.parse(file.subarray(8, start))).filter(
    ([name]) => name !== '__metadata__',
  );
  return Object.fromEntries(
    entries.map(
      ([
        name,
        {
          dtype,
          shape,
          data_offsets: [from, to],
        },
      ]) => [name, [dtype, shape, file.subarray(start + from, start + to)]],
    ),
  );
}
