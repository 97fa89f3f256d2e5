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

const BUILD_IT = `run "npm run build" in ${PACKAGE}, which needs CMake and a C++20 compiler (see docs/install.md there)`;

function loadError(reason: string, remedy: string, cause?: unknown): TensorwireError {
  return new TensorwireError('INTERNAL', `cannot load the native addon (${reason}); ${remedy}`, { cause });
}

/** The addon's exports. Each layer declares the part that it uses. */
export function loadAddon(): unknown {
  const chosen = process.env.TENSORWIRE_ADDON;
  const file = chosen ? resolve(chosen) : PLACES.find((place) => existsSync(place));
  if (file === undefined) throw loadError(`there is none for ${PLATFORM}`, BUILD_IT);
  try {
    return createRequire(import.meta.url)(file);
  } catch (cause) {
    const [reason = ''] = (cause instanceof Error ? cause.message : String(cause)).split('\n');
    throw loadError(reason, chosen ? 'correct or unset TENSORWIRE_ADDON' : BUILD_IT, cause);
  }
}
