// Sources in worker threads and child processes. Each runs child-main.js, which connects back to a listener of its own.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { Worker } from 'node:worker_threads';
import { ignore, unlessAborted } from '../../../core/abort.js';
import { hasSharedMemory } from '../../../core/buffer/shared.js';
import { checkText } from '../../../core/checks.js';
import { asError, TensorwireError } from '../../../core/errors.js';
import { packageFolder, VERSION } from '../../../core/package.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { listen } from '../pipe/listener.js';
import type { Pipe } from '../pipe/pipe.js';
import { packItem } from './items.js';
import { sourceOver } from './over-pipe.js';
import type { ManagedSource } from './source.js';

/** A child's pipe breaks just before it is known to have ended. */
const EXIT_LAG_MS = 500;

interface Child {
  /** Resolves with how it ended. */
  readonly ended: Promise<string>;
  kill(): void;
}

/** It is taken from the installed package, since a bundle does not have it. */
function mainFile(): string {
  const folder = packageFolder();
  if (folder !== undefined) return join(folder, 'dist/services/transfer/prefetch/child-main.js');
  const text = `a source in a worker or a process needs tensorwire ${VERSION} to be installed where the bundle runs`;
  throw new TensorwireError('UNSUPPORTED', text);
}

function startWorker(main: string, address: string): Child {
  const worker = new Worker(main, { argv: [address], execArgv: [] });
  let cause = '';
  worker.on('error', (error) => (cause = `: ${asError(error).message}`));
  const ended = new Promise<string>((resolve) =>
    worker.on('exit', (code) => {
      resolve(`its worker exited with ${code}${cause}`);
    }),
  );
  return { ended, kill: () => void worker.terminate() };
}

function startProcess(main: string, address: string): Child {
  const child = spawn(process.execPath, [main, address], {
    stdio: ['ignore', 'inherit', 'inherit'],
  });
  const ended = new Promise<string>((resolve) => {
    child.on('error', (error) => {
      resolve(`its process did not start: ${error.message}`);
    });
    child.on('exit', (code, signal) => {
      resolve(`its process ${signal ? `was killed by ${signal}` : `exited with ${code ?? ''}`}`);
    });
  });
  return { ended, kill: () => child.kill('SIGKILL') };
}

function childSource<T>(
  start: (main: string, address: string) => Child,
  module: string | URL,
  data: unknown,
): ManagedSource<T> {
  const url =
    module instanceof URL || checkText('module', module).startsWith('file:') ? module : pathToFileURL(module);
  const main = mainFile();
  const tensors: Tensor[] = [];
  const metadata = JSON.stringify({ module: String(url), data: packItem(data, tensors) });
  let child: Child | undefined;
  let opening: Promise<Pipe> | undefined;
  const open = async (): Promise<Pipe> => {
    const listener = await listen(
      hasSharedMemory() ? `shm://${randomUUID()}` : `unix:${join(tmpdir(), randomUUID())}`,
      // The user has not chosen shared memory, and a source may go on to reuse a tensor that it has yielded.
      { shares: false },
    );
    try {
      child = start(main, listener.address);
      void child.ended.then(listener.close.bind(listener));
      const pipe = await listener.accept();
      await pipe.write({ metadata, tensors });
      return pipe;
    } finally {
      listener.close();
    }
  };
  const close = async (signal: AbortSignal): Promise<void> => {
    const stopped = opening
      ?.then((pipe) => pipe.close({ signal }))
      .catch(ignore)
      .then(() => child?.ended);
    await unlessAborted('the wait', stopped ?? Promise.resolve(undefined), signal).catch(() => child?.kill());
    await child?.ended;
  };
  const lost = async (error: TensorwireError): Promise<TensorwireError> => {
    const timer = new AbortController();
    const how = await Promise.race([child?.ended, sleep(EXIT_LAG_MS, undefined, timer).catch(ignore)]);
    timer.abort();
    return how ? new TensorwireError('CONNECTION', how, { cause: error }) : error;
  };
  return sourceOver(() => (opening ??= open()), close, lost);
}

/**
 * Makes a source that runs a module's default export, `(context, data) => items`, in a worker thread. The worker starts
 * when the first item is asked for, and stops at the prefetcher's `terminate`.
 */
export function workerSource<T = unknown>(module: string | URL, data?: unknown): ManagedSource<T> {
  return childSource(startWorker, module, data);
}

/**
 * Makes a source that runs a module's default export, `(context, data) => items`, in a child process. The process
 * starts when the first item is asked for, and stops at the prefetcher's `terminate` or when this process ends.
 */
export function processSource<T = unknown>(module: string | URL, data?: unknown): ManagedSource<T> {
  return childSource(startProcess, module, data);
}
