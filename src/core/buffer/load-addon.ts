// Finds and loads the native addon. docs/install.md says where each copy of it comes from.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { TensorwireError } from '../errors.js';

const PACKAGE = resolve(fileURLToPath(new URL('../../..', import.meta.url)));
const PLATFORM = `${process.platform}-${process.arch}`;

/** A build made here comes first, so that it can stand in for a prebuilt addon that this system cannot load. */
const PLACES = ['build/Release', `prebuilds/${PLATFORM}`].map((folder) =>
  join(PACKAGE, folder, 'tensorwire.node'),
);
const CHOSEN = process.env.TENSORWIRE_ADDON ? resolve(process.env.TENSORWIRE_ADDON) : undefined;

const PURPOSE = 'to use sockets, shared memory or GPUs';
const BUILD_IT = `run "npm run build" in ${PACKAGE}, with CMake and a C++20 compiler, ${PURPOSE} (see docs/install.md there)`;

function loadError(reason: string, remedy: string, cause?: unknown): TensorwireError {
  return new TensorwireError('INTERNAL', `cannot load the native addon (${reason}); ${remedy}`, { cause });
}

/** Loads a dependency when it is first needed. */
export const requirePackage: (name: string) => unknown = createRequire(import.meta.url);

/** Loads a dependency that is itself an addon. Undefined where it cannot load. */
export function optionalAddon(name: string): unknown {
  try {
    return requirePackage(name);
  } catch {
    return undefined;
  }
}

/** The addon's exports, or an error that says why there are none and what to do. */
export function loadAddon(): unknown {
  const file = CHOSEN ?? PLACES.find((place) => existsSync(place));
  if (file === undefined) return loadError(`there is none for ${PLATFORM}`, BUILD_IT);
  try {
    return requirePackage(file);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const [reason = ''] = message.split('\n');
    if (code === 'ERR_DLOPEN_DISABLED')
      return loadError('Node forbids addons', `${PURPOSE}, drop --no-addons or add --allow-addons`, cause);
    return loadError(reason, CHOSEN ? `${PURPOSE}, correct or unset TENSORWIRE_ADDON` : BUILD_IT, cause);
  }
}
