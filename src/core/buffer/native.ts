// The addon's exports, loaded on first use. Each layer declares the part that it calls.
import { TensorwireError, type ErrorCode } from '../errors.js';
import { OTHER_RUNTIME } from '../runtime.js';
import { onRelease, type BufferBackend } from './backend.js';
import { fallback } from './fallback.js';
import { loadAddon } from './load-addon.js';

declare const brand: unique symbol;
/** The backend's IOBuf, freed when this handle is collected. */
export interface NativeIOBuf {
  readonly [brand]: 'IOBuf';
}

interface Addon extends BufferBackend<NativeIOBuf> {
  setHooks(makeError: (code: ErrorCode, message: string) => Error, onRelease: (token: number) => void): void;
  setSpin(microseconds: number): void;
  /** Only on Linux. */
  readonly rdmaRegisteredBytes?: () => number;
  /** Only where the processor has an instruction for it. */
  readonly crc32c?: (bytes: Uint8Array, crc: number) => number;
}

/** An object that has `members`, and gets any other from `missing`. */
const withMissing = (members: object, missing: (name: string | symbol) => unknown): object =>
  new Proxy(members, {
    get: (_, name): unknown => (name in members ? Reflect.get(members, name) : missing(name)),
  });

let spinMicroseconds = 0;
/** The transports set this as they are imported, which must not load the addon. */
const settings = { setSpin: (microseconds: number) => void (spinMicroseconds = microseconds) };

let outcome: Addon | TensorwireError | undefined;

/** The addon waits for sockets with libuv, which the other runtimes lack. Bun ends the process when that is called. */
function tryLoading(): Addon | TensorwireError {
  if (OTHER_RUNTIME === undefined) return loadAddon() as Addon | TensorwireError;
  const text = `the native addon does not run on ${OTHER_RUNTIME}; to use shared memory, RDMA, GPUs or sockets that do not copy, run Node`;
  return new TensorwireError('UNSUPPORTED', text);
}

/** The error for whatever needs the addon, or undefined if that loads. */
export function whyNoAddon(): TensorwireError | undefined {
  outcome ??= tryLoading();
  if (!(outcome instanceof TensorwireError)) return undefined;
  return new TensorwireError(outcome.code, outcome.message, { cause: outcome.cause });
}

function load(): object {
  const loaded = (outcome ??= tryLoading());
  if (loaded instanceof TensorwireError) {
    const refuse = (): never => {
      throw whyNoAddon() ?? loaded;
    };
    return Object.setPrototypeOf(
      fallback,
      withMissing(settings, () => refuse),
    ) as object;
  }
  loaded.setHooks((code, message) => new TensorwireError(code, message), onRelease);
  loaded.setSpin(spinMicroseconds);
  return loaded;
}

/**
 * The first read of a member makes the addon's exports this object's prototype, so later calls pass through no proxy.
 * If the addon cannot load, the fallback takes its place, and a function that the fallback lacks throws the reason.
 */
export const addon = Object.create(
  withMissing(settings, (name) => Reflect.get(Object.setPrototypeOf(addon, load()) as object, name)),
) as Addon;
