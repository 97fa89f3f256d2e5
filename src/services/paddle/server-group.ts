import { setMaxListeners } from 'node:events';
import { checkSignal } from '../../core/abort.js';
import { checkObject, invalid, isList } from '../../core/checks.js';
import { checkDevice, type Device } from '../../core/device/device.js';
import { Caller } from '../../rpc/client/caller.js';
import type { BaseChannelOptions, CallDefaults } from '../../rpc/client/options.js';
import { addressText, parseAddress } from '../../transport/address.js';

/** The servers that share a model between them, in the order of their ranks. */
export class ServerGroup {
  readonly callers: readonly Caller[];

  constructor(addresses: readonly string[], options: BaseChannelOptions) {
    checkObject('options', options);
    if (!isList(addresses) || addresses.length === 0)
      throw invalid(
        'addresses',
        addresses,
        'it must be an array of every server, in the order of their ranks',
      );
    const names = addresses.map((address) => addressText(parseAddress(address)));
    if (new Set(names).size < names.length) throw invalid('addresses', addresses, 'a server comes twice');
    this.callers = names.map((name) => new Caller(name, { ...options, repeatable: undefined }));
  }

  at(rank: number): Caller {
    const caller = this.callers[rank];
    if (caller) return caller;
    throw invalid('server', rank, `there are ${this.callers.length} servers`, this.callers.length - 1);
  }

  /** Where a call with these options is to place its result. */
  deviceFor({ device }: { readonly device?: Device }): Device {
    return checkDevice(device ?? this.at(0).settings.defaults.device);
  }

  /** Overrides a call's options, so that a read can be repeated and no option makes a server run a write twice. */
  repeats(reads: boolean, options: CallDefaults): CallDefaults {
    // With `repeatable` unset, a `shouldRetry` would allow any repeat.
    const custom = options.shouldRetry ?? this.at(0).settings.defaults.shouldRetry;
    return { repeatable: reads || (custom ? false : undefined), backupRequestMs: Infinity };
  }

  close(): void {
    for (const caller of this.callers) caller.close();
  }
}

/**
 * Runs every part at once. After a failure it throws only once the others have settled, so that nothing more is
 * written to a destination that they share. Reads can be aborted to that end; a write is better finished.
 */
export async function allParts<Part, Result>(
  parts: readonly Part[],
  given: AbortSignal | undefined,
  abortOthers: boolean,
  run: (part: Part, signal: AbortSignal) => Promise<Result>,
): Promise<Result[]> {
  checkSignal(given);
  const controller = new AbortController();
  const relay = (): void => {
    controller.abort(given?.reason);
  };
  setMaxListeners(0, controller.signal);
  if (given?.aborted) relay();
  given?.addEventListener('abort', relay);
  const failures: unknown[] = [];
  const results = await Promise.all(
    parts.map(async (part) => {
      try {
        return await run(part, controller.signal);
      } catch (thrown) {
        failures.push(thrown);
        if (abortOthers) controller.abort(thrown);
        return undefined;
      }
    }),
  );
  given?.removeEventListener('abort', relay);
  if (failures.length > 0) throw failures[0];
  return results as Result[];
}
