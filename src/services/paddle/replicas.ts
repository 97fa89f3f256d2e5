// The servers of a target, each taken to hold a copy of the same variables.
import { asError, TensorwireError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import type { Channel } from '../../rpc/client/channel.js';
import type { Reply } from '../../rpc/client/interceptors.js';
import { whenListed } from '../../rpc/client/listed-servers.js';
import { isRetriable, type BaseCallOptions } from '../../rpc/client/options.js';
import type { MethodOf } from '../../schema/service.js';
import { missedServers, noServerAnswered } from '../../rpc/client/server-failures.js';

/** Writes to every server, and reads from one for as long as that one answers. */
export class Replicas {
  readonly #channel: Channel;
  /** By variable, the servers that took its last write. Any other has an older value, or none. */
  readonly #holders = new Map<string, readonly string[]>();
  /** Where reads go. */
  #current: string | undefined;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** Calls every server, or `options.server`, and gives one of the replies. `stored` is the variable that it sets. */
  write<Message, T>(
    method: MethodOf<Message, T>,
    message: Message,
    given: BaseCallOptions,
    stored?: string,
  ): Promise<Reply<T>> {
    const channel = this.#channel;
    // Now, and once for all servers: the caller may dispose of its variable as soon as this returns.
    return channel.withPrepacked(method, message, given, (options) =>
      this.#whenListed(method, message, options, async (listed, timeLeft) => {
        const servers = options.server === undefined ? listed : [options.server];
        const failures = new Map(options.server === undefined ? channel.connections.cluster.leftOut : []);
        const timeoutMs = timeLeft();
        const outcomes = await Promise.allSettled(
          servers.map((server) => channel.invoke(method, message, { ...options, timeoutMs, server })),
        );
        const replies = new Map<string, Reply<T>>();
        for (const [index, outcome] of outcomes.entries()) {
          const server = servers[index] ?? '';
          if (outcome.status === 'fulfilled') replies.set(server, outcome.value);
          else failures.set(server, asError(outcome.reason));
        }
        if (stored !== undefined && replies.size > 0) this.#holders.set(stored, [...replies.keys()]);
        if (failures.size > 0) throw missedServers(replies.size, failures);
        return replies.values().next().value as Reply<T>;
      }),
    );
  }

  /** Calls the server that reads go to. If that one cannot answer, this read and later ones go to the next. */
  read<Message, T>(
    method: MethodOf<Message, T>,
    message: Message,
    options: BaseCallOptions,
    name: string,
  ): Promise<Reply<T>> {
    const mayRetry = (options.maxRetries ?? this.#channel.defaults.maxRetries) > 0;
    return this.#whenListed(method, message, options, async (listed, timeLeft) => {
      const servers = this.#serversFor(name, listed);
      const failures = new Map<string, TensorwireError>();
      for (const [index, server] of servers.entries()) {
        try {
          return await this.#channel.invoke(method, message, { ...options, timeoutMs: timeLeft(), server });
        } catch (thrown) {
          const error = asError(thrown);
          failures.set(server, error);
          const unavailable = error.code === 'CONNECTION' || isRetriable(error);
          if (this.#current === server && (unavailable || error.code === 'TIMEOUT'))
            this.#current = servers[index + 1];
          if (!unavailable || !mayRetry) break;
        }
      }
      throw noServerAnswered(failures);
    });
  }

  /** Those that may have the variable's latest value, in the order to try them. */
  #serversFor(name: string, listed: readonly string[]): string[] {
    const holders = this.#holders.get(name) ?? listed;
    const current = (this.#current = listed.find((server) => server === this.#current) ?? listed[0]);
    const servers = listed
      .filter((server) => holders.includes(server))
      .sort((a, b) => Number(b === current) - Number(a === current));
    if (servers.length > 0) return servers;
    const text = `${show(name)} was last sent to ${holders.join(', ')}, and no server that is listed now took it`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'name', value: name });
  }

  #whenListed<Message, T>(
    method: MethodOf<Message, T>,
    message: Message,
    options: BaseCallOptions,
    action: (listed: readonly string[], timeLeft: () => number) => Promise<Reply<T>>,
  ): Promise<Reply<T>> {
    return Promise.resolve(
      whenListed(this.#channel, method, options, (listed, timeLeft) =>
        listed.length > 0 || options.server !== undefined
          ? action(listed, timeLeft)
          : // This fails with the channel's reason for having no server. A retry could find several, and would reach only one.
            this.#channel.invoke(method, message, { ...options, timeoutMs: timeLeft(), maxRetries: 0 }),
      ),
    );
  }
}
