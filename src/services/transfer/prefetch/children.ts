// Sources in worker threads and child processes. Each runs child-main.js, which connects back to a listener of its own.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { Worker } from 'node:worker_threads';
import { ignore, unlessAborted } from '../../../core/abort.js';
import { HAS_SHARED_MEMORY } from '../../../core/buffer/shared.js';
import { checkText } from '../../../core/checks.js';
import { asError, TensorwireError } from '../../../core/errors.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { listen } from '../pipe/listener.js';
import type { Pipe } from '../pipe/pipe.js';
import { packItem } from './items.js';
import { sourceOver } from './over-pipe.js';
import type { ManagedSource } from './source.js';

const MAIN = new URL('child-main.js', import.meta.url);
/** A child's pipe breaks just before it is known to have ended. */
const EXIT_LAG_MS = 500;

interface Child {
  /** Resolves with how it ended. */
  readonly ended: Promise<string>;
  kill(): void;
}

function startWorker(address: string): Child {
  const worker = new Worker(MAIN, { argv: [address], execArgv: [] });
  let cause = '';
  worker.on('error', (error) => (cause = `: ${asError(error).message}`));
  const ended = new Promise<string>((resolve) =>
    worker.on('exit', (code) => {
      resolve(`its worker exited with ${code}${cause}`);
    }),
  );
  return { ended, kill: () => void worker.terminate() };
}

function startProcess(address: string): Child {
  const child = spawn(process.execPath, [fileURLToPath(MAIN), address], {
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
  start: (address: string) => Child,
  module: string | URL,
  data: unknown,
): ManagedSource<T> {
  const url =
    module instanceof URL || checkText('module', module).startsWith('file:') ? module : pathToFileURL(module);
  const tensors: Tensor[] = [];
  const metadata = JSON.stringify({ module: String(url), data: packItem(data, tensors) });
  let child: Child | undefined;
  let opening: Promise<Pipe> | undefined;
  const open = async (): Promise<Pipe> => {
    const listener = await listen(
      HAS_SHARED_MEMORY ? `shm://${randomUUID()}` : `unix:${join(tmpdir(), randomUUID())}`,
      // The user has not chosen shared memory, and a source may go on to reuse a tensor that it has yielded.
      { shares: false },
    );
    try {
      child = start(listener.address);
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

/** A module's default export, `(context, data) => items`, run in a worker thread from the first item until `terminate`. */
export function workerSource<T = unknown>(module: string | URL, data?: unknown): ManagedSource<T> {
  return childSource(startWorker, module, data);
}

/** As `workerSource`, in a process of its own, which ends when this one does. */
export function processSource<T = unknown>(module: string | URL, data?: unknown): ManagedSource<T> {
  return childSource(startProcess, module, data);
}
