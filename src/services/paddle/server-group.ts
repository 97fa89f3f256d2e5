import { setMaxListeners } from 'node:events';
import { checkSignal, onAbort } from '../../core/abort.js';
import { checkObject, invalid, isList } from '../../core/checks.js';
import { checkDevice, type Device } from '../../core/device/device.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { Channel, type ChannelOptions } from '../../rpc/client/channel.js';
import type { BaseCallOptions } from '../../rpc/client/options.js';
import { Prepacked } from '../../rpc/prepacked.js';
import type { MethodOf } from '../../schema/service.js';
import { addressText, parseAddress } from '../../transport/address.js';

/** The options that could run a write twice, which the clients of a sharded model do not take. */
type Repeats = 'repeatable' | 'backupRequestMs';

/** The channel options that a client of a sharded model takes. */
export type GroupOptions = Omit<ChannelOptions, Repeats | 'loadBalancer' | 'contentType'>;
/** The call options that a client of a sharded model takes. */
export type GroupCallOptions = Omit<BaseCallOptions, Repeats | 'onRelease' | 'requestCode' | 'server'>;

/** @internal One call of an operation, to the server of this rank. */
export interface Part<Message, Result> {
  readonly server: number;
  readonly method: MethodOf<Message, Result>;
  readonly message: Message;
  readonly into?: Tensor;
}

/** A client of the servers that share a model between them. */
export abstract class ServerGroup {
  /** @internal By rank. */
  protected readonly channels: readonly Channel[];

  /** @internal `timeoutMs` is the service's own default, which a shared channel's replaces. */
  protected constructor(servers: readonly (string | Channel)[], options: GroupOptions, timeoutMs?: number) {
    checkObject('options', options);
    if (!isList(servers) || servers.length === 0)
      throw invalid('addresses', servers, 'it must be an array of every server, in the order of their ranks');
    const targets = servers.map((each) => (each instanceof Channel ? each : addressText(parseAddress(each))));
    const names = targets.map((each) => (each instanceof Channel ? each.connections.target : each));
    if (new Set(names).size < names.length) throw invalid('addresses', servers, 'a server comes twice');
    const shared = { ...options, repeatable: undefined };
    const own = { ...shared, timeoutMs: options.timeoutMs ?? timeoutMs };
    this.channels = targets.map((target) => new Channel(target, target instanceof Channel ? shared : own));
  }

  /** Fails this client's calls, and closes the connections that it opened. The servers go on running. */
  close(): void {
    for (const channel of this.channels) channel.close();
  }

  /** Calls `close` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** @internal */
  protected endpointOf(rank: number): string {
    return this.#at(rank).connections.name;
  }

  /** @internal Where a call with these options is to place its result. */
  protected deviceFor({ device }: { readonly device?: Device }): Device {
    return checkDevice(device ?? this.#at(0).defaults.device);
  }

  /** @internal Every part is packed before any is sent, so that a bad variable does not leave a step half sent. */
  protected async callAll<Message, Result>(
    parts: readonly Part<Message, Result>[],
    options: GroupCallOptions,
    onResult?: (result: Result) => void,
  ): Promise<Result[]> {
    checkObject('options', options);
    const reads = parts.every(({ method }) => method.idempotent);
    const packed: (Part<Message, Result> & { readonly prepacked: Prepacked })[] = [];
    try {
      for (const part of parts)
        packed.push({ ...part, prepacked: new Prepacked(part.method.request, part.message) });
      return await allParts(packed, options.signal, reads, async (part, signal) => {
        const { server, method, message, into, prepacked } = part;
        const channel = this.#at(server);
        // No option may make a server run a write twice, as a `shouldRetry` would with `repeatable` unset.
        const { shouldRetry, repeatable } = channel.defaults;
        const once = (options.shouldRetry ?? shouldRetry ?? repeatable) !== undefined;
        const repeats = { repeatable: reads || (once ? false : undefined), backupRequestMs: Infinity };
        const result = await channel.request(method, message, {
          ...options,
          ...repeats,
          signal,
          into,
          prepacked,
        });
        onResult?.(result);
        return result;
      });
    } finally {
      for (const { prepacked } of packed) prepacked.dispose();
    }
  }

  #at(rank: number): Channel {
    const channel = this.channels[rank];
    if (channel) return channel;
    throw invalid('server', rank, `there are ${this.channels.length} servers`, this.channels.length - 1);
  }
}

/**
 * Runs every part at once. After a failure it throws only once the others have settled, so that nothing more is
 * written to a destination that they share. Reads can be aborted to that end; a write is better finished.
 */
export async function allParts<Item, Result>(
  parts: readonly Item[],
  given: AbortSignal | undefined,
  abortOthers: boolean,
  run: (part: Item, signal: AbortSignal) => Promise<Result>,
): Promise<Result[]> {
  checkSignal(given);
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  if (given?.aborted) controller.abort(given.reason);
  const stopListening = onAbort(given, (fired) => {
    controller.abort(fired.reason);
  });
  const failures: unknown[] = [];
  const fail = (thrown: unknown): void => {
    failures.push(thrown);
    if (abortOthers) controller.abort(thrown);
  };
  const results = await Promise.all(parts.map((part) => run(part, controller.signal).catch(fail)));
  stopListening();
  if (failures.length > 0) throw failures[0];
  return results as Result[];
}
