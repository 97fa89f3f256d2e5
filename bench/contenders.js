// The programs that make calls. Each is a `command`, and may have a reason why it is `missing`, or something to `setUp` first.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { root, run } from '../scripts/tools.js';
import { cacheFolder, cached, pip, pythonOf } from '../test/interop/environments.js';
import { MiB, peerFile, script } from './measure.js';

export const tensorwire = (...flags) => ({ command: script('tensorwire.js', ...flags) });
export const withFlags = (peer, ...flags) => ({ ...peer, command: [...peer.command, ...flags] });

const built = (program) => join(root, 'build/Release', program);

const brpc = (name, program, ...flags) => ({
  name,
  command: [built(program), '--minloglevel=2', `--max_body_size=${1024 * MiB}`, ...flags],
  missing:
    !(process.env.BRPC_ROOT && existsSync(built(program))) && 'it needs BRPC_ROOT, and when tuned tcmalloc',
});

export const TUNED = brpc('brpc-tuned', 'brpc_bench_tcmalloc', '--by_reference', '--bthread_concurrency=4');
export const PLAIN = brpc('brpc', 'brpc_bench');
export const LOOP = { name: 'socket-loop', command: [built('socket_loop')] };
export const GRPC = { name: 'grpc-js', command: script('grpc.js') };

const PYTHON = pythonOf('3.11');
const LIBRARIES = ['mooncake-transfer-engine-non-cuda==0.3.13', 'nixl-cu12==1.5.2', 'pyarrow==27.0.0'];
const FOLDER = 'transfer-peers';

const library = (name, ...variables) => ({
  name,
  missing: !PYTHON && 'it needs Python 3.11 with venv',
  command: [...variables, join(cacheFolder(FOLDER), 'bin/python'), peerFile('transfer.py'), name],
  setUp: () =>
    cached(FOLDER, (folder) => {
      run(PYTHON, ['-m', 'venv', folder]);
      // Their other dependencies are for GPUs.
      pip(folder, '--no-deps', 'numpy', ...LIBRARIES);
    }),
});

/** Mooncake and NIXL are made for RDMA, and TCP is their fallback. */
export const TRANSFER_LIBRARIES = [
  library('mooncake', 'MC_FORCE_TCP=1', 'MC_TCP_ENABLE_CONNECTION_POOL=1'),
  library('nixl', 'UCX_TLS=tcp'),
  library('flight'),
];
