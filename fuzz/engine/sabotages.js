// Checks that fuzz/sabotage.js removes, one at a time, as the fuzzer loads dist/. No file is changed.

/** `from` is replaced by `to` in `file`, and `target` must then fail with `symptom`. */
export const SABOTAGES = {
  'the limit on a body': {
    target: 'wire',
    file: 'protocol/baidu-std/wire/frame-reader.js',
    from: 'bodySize > maxBodySize',
    to: 'false',
    symptom: /a frame is over maxBodySize/,
  },
  'the cap on what gzip and zlib give': {
    target: 'wire',
    file: 'protocol/compression.js',
    from: '{ maxOutputLength: maxSize }',
    to: '{}',
    symptom: /a message is over maxDecompressedSize/,
  },
  'that LoD offsets never decrease': {
    target: 'wire',
    file: 'core/tensor/lod.js',
    from: 'offset >= least',
    to: 'true',
    symptom: /a LoD goes down/,
  },
  'that row ids are below the height': {
    target: 'wire',
    file: 'core/tensor/selected-rows.js',
    from: 'row < 0n || row >= height',
    to: 'false',
    symptom: /a row is outside the height/,
  },
  'freeing the tensors of a refused call': {
    target: 'server',
    file: 'schema/payload/filling.js',
    from: 'of this.#placed ?? []',
    to: 'of []',
    symptom: /a block is still alive/,
  },
  "making a peer's text printable": {
    target: 'capture',
    file: 'core/text.js',
    from: 'kept.replace(UNPRINTABLE,',
    to: 'kept.replace(/$^/,',
    symptom: /expected to not match/,
  },
};

export function sabotaged(path, source) {
  const { file, from, to } = SABOTAGES[process.env.TENSORWIRE_SABOTAGE] ?? {};
  if (path !== file) return source;
  if (!source.includes(from)) throw new Error(`${file} no longer has "${from}"`);
  return source.replace(from, () => to);
}
