// The calls of one push or pull to one server, which go on over a new connection if theirs breaks.
import { randomBytes } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore, unlessAborted } from '../../../core/abort.js';
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import type { Channel } from '../../../rpc/client/channel.js';
import type { Connections } from '../../../rpc/client/connections.js';
import { isRetriable, type BaseCallOptions } from '../../../rpc/client/options.js';
import type { LeaseReply, ReplyOf, StoreCall } from '../messages.js';
import { receiving, storeMethod, type Receive } from '../methods.js';
import { fromServer } from '../refusals.js';
import { Turns } from '../turns.js';
import { BatchSize } from './batch-size.js';

/** The call options of a `StoreClient`'s methods. An operation is several calls, and `timeoutMs` applies to each. */
export type StoreCallOptions = Omit<BaseCallOptions, 'onRelease' | 'requestCode' | 'backupRequestMs'>;

const RETRY_PAUSE_MS = 200;
/** Nothing listens there, which most often means that the server, and the lease with it, has gone. */
const MAX_REFUSED_MS = 3000;
const MAX_RESUME_MS = 600_000;
const RELEASE_TIMEOUT_MS = 1000;
/** Below the minute after which many proxies close a quiet connection. */
const MAX_WAIT_MS = 20_000;

export const isTransient = (error: TensorwireError): boolean =>
  error.code === 'CONNECTION' || isRetriable(error);

/** Keeps a loop of calls from spinning on a server that fails, or will not wait, at once. */
export async function pauseSince(askedAt: number): Promise<void> {
  const left = askedAt + RETRY_PAUSE_MS - performance.now();
  if (left > 0) await sleep(left);
}

interface Extras<Name extends StoreCall, Output> {
  readonly receive?: Receive<ReplyOf<Name>, Output>;
  readonly attachment?: IOBuf;
  /** Of the ranges that it writes or reads. */
  readonly byteLength?: number;
}

/** One server of a channel. */
export class StoreEndpoint {
  readonly channel: Channel;
  readonly options: StoreCallOptions;

  constructor(channel: Channel, options: StoreCallOptions) {
    this.channel = channel;
    this.options = options;
  }

  /** How long a call may ask the server to hold its reply. */
  get waitMs(): number {
    return Math.min(MAX_WAIT_MS, Math.floor((this.options.timeoutMs ?? this.channel.defaults.timeoutMs) / 2));
  }

  async call<Name extends StoreCall, Output = ReplyOf<Name>>(
    name: Name,
    message: object,
    { receive, attachment }: Extras<Name, Output> = {},
  ): Promise<Output> {
    const method = storeMethod(name);
    const response = receiving(method.response, receive);
    // Two attempts at once would fill the same memory. The store's own checksums take the place of the frame's.
    const options = { ...this.options, attachment, backupRequestMs: Infinity, checksum: false };
    try {
      return await this.channel.request({ ...method, response }, message, options);
    } catch (thrown) {
      throw fromServer(thrown);
    }
  }
}

/** Ranges to or from one server go one at a time, so that no other call on their connection waits behind two. */
const rangeTurns = new WeakMap<Connections, Turns>();

export class Lease extends StoreEndpoint {
  /** The largest frame that both ends take. */
  maxBodySize = this.channel.connections.settings.maxBodySize;
  readonly batchSize = new BatchSize();
  readonly #id = randomBytes(16);
  #resumeMs = 0;
  #heartbeat: NodeJS.Timeout | undefined;
  /** Whether the server may hold it. */
  #held = false;

  /** The first call is retried only as any other is, so that a server that is down is soon reported. */
  async begin(name: 'BeginPush' | 'BeginPull', message: object): Promise<LeaseReply> {
    const reply = await super.call(name, { ...message, lease: this.#id }).catch((thrown: unknown) => {
      this.#held = (thrown as TensorwireError).code === 'ABORTED';
      throw thrown;
    });
    if (reply.maxBodySize < 1)
      throw new TensorwireError(
        'BAD_MESSAGE',
        `the answer of ${this.options.server ?? ''} to ${name} is no store's`,
        {
          field: 'max_body_size',
          value: reply.maxBodySize,
          rpcCode: RpcCode.ENOMETHOD,
        },
      );
    this.#held = true;
    this.maxBodySize = Math.min(this.maxBodySize, reply.maxBodySize);
    const { maxRetries = this.channel.defaults.maxRetries, repeatable = this.channel.defaults.repeatable } =
      this.options;
    if (maxRetries > 0 && repeatable !== false) this.#resumeMs = Math.min(reply.resumeMs, MAX_RESUME_MS);
    if (this.channel.connections.settings.connectionType === 'short') {
      // No open connection shows that we are still here, so a call with no ranges does.
      const touch = (): Promise<unknown> =>
        super.call(name === 'BeginPush' ? 'Write' : 'Read', { lease: this.#id });
      this.#heartbeat = setInterval(
        () => void touch().catch(ignore),
        Math.max(RETRY_PAUSE_MS, reply.resumeMs / 3),
      ).unref();
    }
    return reply;
  }

  override async call<Name extends StoreCall, Output = ReplyOf<Name>>(
    name: Name,
    message: object,
    extras: Extras<Name, Output> = {},
  ): Promise<Output> {
    const { byteLength = 0 } = extras;
    const attempt = async (): Promise<Output> => {
      const start = performance.now();
      const reply = await super.call(name, { ...message, lease: this.#id }, extras);
      this.batchSize.record(byteLength, performance.now() - start);
      return reply;
    };
    for (let brokeAt: number | undefined; ;) {
      try {
        return await (byteLength > 0 ? this.#inTurn(attempt) : attempt());
      } catch (thrown) {
        const error = thrown as TensorwireError;
        const refused = error.rpcCode === RpcCode.ECONNREFUSED;
        const patience = Math.min(this.#resumeMs, refused ? MAX_REFUSED_MS : Infinity);
        if (!isTransient(error) || performance.now() - (brokeAt ??= performance.now()) >= patience)
          throw error;
        await sleep(RETRY_PAUSE_MS);
      }
    }
  }

  /** It never fails: a lease that is not released ends by itself. */
  async release(): Promise<void> {
    clearInterval(this.#heartbeat);
    if (!this.#held) return;
    this.#held = false;
    const options = { ...this.options, signal: undefined, timeoutMs: RELEASE_TIMEOUT_MS, maxRetries: 0 };
    await new StoreEndpoint(this.channel, options).call('Release', { lease: this.#id }).catch(ignore);
  }

  #inTurn<T>(attempt: () => Promise<T>): Promise<T> {
    const { connections } = this.channel;
    const turns = rangeTurns.get(connections) ?? new Turns();
    rangeTurns.set(connections, turns);
    return unlessAborted('the call', turns.take(this.options.server ?? '', attempt), this.options.signal);
  }
}
