import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { loadProto } from 'tensorwire/rpc';
import { scratchFolder } from './harness.js';

/** Writes the files, given by name, to a new folder, and loads the first. */
export function schemaOf(files, options) {
  const folder = scratchFolder();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return loadProto(join(folder, Object.keys(files)[0]), options);
}

export const typeIn = (source, name = 'M', options) => schemaOf({ 'm.proto': source }, options).message(name);
