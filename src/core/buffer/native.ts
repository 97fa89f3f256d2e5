// The addon's exports, loaded on first use. Each layer declares the part that it calls.
import { TensorwireError, type ErrorCode } from '../errors.js';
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

const tryLoading = (): Addon | TensorwireError => (outcome ??= loadAddon() as Addon | TensorwireError);

export const hasAddon = (): boolean => !(tryLoading() instanceof TensorwireError);

/** The error for whatever needs the addon, or undefined if that loads. */
export function whyNoAddon(): TensorwireError | undefined {
  const failure = tryLoading();
  if (!(failure instanceof TensorwireError)) return undefined;
  return new TensorwireError(failure.code, failure.message, { cause: failure.cause });
}

function load(): object {
  const loaded = tryLoading();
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
