// Finds and loads the native addon. docs/install.md says where each copy of it comes from.
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { TensorwireError } from '../errors.js';
import { CODE_FOLDER, packageFolder } from '../package.js';
import { OTHER_RUNTIME } from '../runtime.js';

const PLATFORM = `${process.platform}-${process.arch}`;
const PREBUILT = `prebuilds/${PLATFORM}/tensorwire.node`;
const CHOSEN = process.env.TENSORWIRE_ADDON ? resolve(process.env.TENSORWIRE_ADDON) : undefined;

const PURPOSE = 'to use shared memory, RDMA, GPUs or sockets that do not copy';

function loadError(reason: string, remedy: string, cause?: unknown): TensorwireError {
  return new TensorwireError('UNSUPPORTED', `cannot load the native addon (${reason}); ${remedy}`, { cause });
}

/** The addon's exports, or an error that says why there are none and what to do. */
export function loadAddon(): unknown {
  // The addon waits for sockets with libuv, which the other runtimes lack. Bun ends the process when that is called.
  if (OTHER_RUNTIME) return loadError(`it does not run on ${OTHER_RUNTIME}`, `${PURPOSE}, run Node`);
  const folder = packageFolder();
  // A build made here comes first, so that it can stand in for a prebuilt addon that this system cannot load.
  const installed = folder ? [join(folder, 'build/Release/tensorwire.node'), join(folder, PREBUILT)] : [];
  const remedy = folder
    ? `run "npm run build" in ${folder}, with CMake and a C++20 compiler, ${PURPOSE} (see docs/install.md there)`
    : `copy the "prebuilds" folder of the tensorwire package into ${CODE_FOLDER}, ${PURPOSE}`;
  const file = CHOSEN ?? [join(CODE_FOLDER, PREBUILT), ...installed].find((place) => existsSync(place));
  if (file === undefined) return loadError(`there is none for ${PLATFORM}`, remedy);
  try {
    // An instance reports to one copy of this library. Jest loads a copy for each test file, to all of which
    // require() would give the same instance.
    const addon = { exports: {} };
    process.dlopen(addon, file);
    return addon.exports;
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const [reason = ''] = message.split('\n');
    if (code === 'ERR_DLOPEN_DISABLED')
      return loadError('Node forbids addons', `${PURPOSE}, drop --no-addons or add --allow-addons`, cause);
    return loadError(reason, CHOSEN ? `${PURPOSE}, correct or unset TENSORWIRE_ADDON` : remedy, cause);
  }
}
