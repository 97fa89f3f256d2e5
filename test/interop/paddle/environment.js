// Sets real Paddle up from PyPI, once, in the user's cache folder.
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { hasCommand, run } from '../../../scripts/tools.js';
import { cached, conda, pip, pythonOf, works } from '../environments.js';

const platform =
  (process.platform !== 'linux' || process.arch !== 'x64') &&
  "Paddle's wheels with brpc are for Linux on x86-64";

export const NO_PADDLE =
  platform ||
  (!pythonOf('3.11') && !hasCommand('micromamba') && 'it needs Python 3.11 with venv, or micromamba');
export const NO_SERVING =
  platform || (!hasCommand('micromamba') && 'it needs micromamba, for Python 3.8 and OpenSSL 1.0');
export const NO_FLUID = platform || (!hasCommand('micromamba') && 'it needs micromamba, for Python 3.7');
/** Paddle's trainer listens on the host's address, and so gets a network with nothing but loopback. */
export const NO_NAMESPACE =
  !works('unshare', '-rn', 'ip', 'link', 'set', 'lo', 'up') && 'it needs "unshare -rn" and "ip"';

export function paddlePython() {
  const folder = cached('paddle-2.6.2', (prefix) => {
    if (pythonOf('3.11')) run(pythonOf('3.11'), ['-m', 'venv', prefix]);
    else conda(prefix, 'python=3.11', 'pip');
    // Fleet fails on protobuf 3.20 and on 7.
    pip(prefix, 'paddlepaddle==2.6.2', 'numpy<2', 'protobuf==4.25.*', 'setuptools');
  });
  return { python: join(folder, 'bin/python'), env: process.env };
}

/** The last release of Fluid. Its wheel speaks gRPC, and not baidu_std. */
export function fluidPython() {
  const folder = cached('paddle-1.8.5', (prefix) => {
    conda(prefix, 'python=3.7', 'pip');
    pip(prefix, 'paddlepaddle==1.8.5', 'protobuf<3.21');
  });
  return { python: join(folder, 'bin/python'), env: process.env };
}

/** The client was built for CentOS 7, and wants its OpenSSL and a private symbol of its glibc. */
export function servingPython() {
  const folder = cached('paddle-serving-client-0.9.0', (prefix) => {
    conda(prefix, 'python=3.8', 'pip');
    pip(prefix, 'paddle-serving-client==0.9.0', 'protobuf<3.21', 'numpy<2');
    conda(join(prefix, 'openssl'), 'openssl=1.0.2u');
    mkdirSync(join(prefix, 'shims'));
    for (const name of ['libssl', 'libcrypto'])
      symlinkSync(join(prefix, `openssl/lib/${name}.so`), join(prefix, `shims/${name}.so.10`));
    run('cc', [
      '-shared',
      '-fPIC',
      '-o',
      join(prefix, 'shims/dl_sym.so'),
      join(import.meta.dirname, 'dl_sym.c'),
    ]);
  });
  return {
    python: join(folder, 'bin/python'),
    env: {
      ...process.env,
      LD_LIBRARY_PATH: join(folder, 'shims'),
      LD_PRELOAD: join(folder, 'shims/dl_sym.so'),
    },
  };
}
