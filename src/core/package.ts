// Where this package's files are. The code may have been bundled into a program, as an ES module or as CommonJS.
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { TensorwireError } from './errors.js';

/** A test holds this to package.json, which a bundle may not have. */
export const VERSION = '0.1.0';

/** A bundler that writes CommonJS leaves `import.meta` empty. */
const { url } = import.meta as Partial<ImportMeta>;
const OWN_FILE = url === undefined ? __filename : fileURLToPath(url);
const requireHere = createRequire(OWN_FILE);

/** In a bundled program, the folder of the bundle. */
export const CODE_FOLDER = dirname(OWN_FILE);

/**
 * Before Node 24.9, Jest with ES modules takes `import` to those and `require()` to the CommonJS copy, and package.json
 * cannot tell it from Node. The classes of one copy would be strangers to the other.
 */
function refuseSecondCopy(): void {
  const realm = globalThis as Record<symbol, Set<string> | undefined>;
  const loaded = (realm[Symbol.for('tensorwire.copies')] ??= new Set()).add(OWN_FILE);
  const copies = ['core/package.js', 'commonjs/library.cjs'].map((file) => join(CODE_FOLDER, '..', file));
  if (!copies.every((file) => loaded.has(file))) return;
  const remedy = 'use only one of them in a test, or run Jest on Node 24.9 or later';
  throw new TensorwireError(
    'UNSUPPORTED',
    `import and require() would give two copies of tensorwire; ${remedy}`,
  );
}
refuseSecondCopy();

/** The folder of the installed package. A bundle may have none, or that of another version, whose files are not ours. */
export function packageFolder(): string | undefined {
  try {
    const manifest = requireHere.resolve('tensorwire/package.json');
    return (requireHere(manifest) as { version: string }).version === VERSION ? dirname(manifest) : undefined;
  } catch {
    return undefined;
  }
}

/** Loads a dependency that is itself an addon, and that no bundler can take in. Undefined where it cannot load. */
export function optionalAddon(name: string): unknown {
  try {
    return requireHere(name);
  } catch {
    return undefined;
  }
}
