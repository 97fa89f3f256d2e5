import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
// Not the globals, which a user's fake timers would replace, leaving the server unable to close.
import { clearTimeout, setTimeout } from 'node:timers';
import { inContext, limitError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { timerDelay } from '../../core/time.js';
import type { AnyMethod } from '../../schema/service.js';
import type { Client } from '../../transport/admission.js';
import { read } from '../body/reading.js';
import type { PackedMessage, ServerStream } from '../call-stream.js';
import {
  LINGER_MS,
  MAX_QUEUED_BYTES,
  type Host,
  type ReplyOptions,
  type ServerConnection,
  type Session,
} from '../server.js';
import { StallWatch } from '../stall-watch.js';
import { refusalOf, type Refusal } from '../status.js';
import { Input } from './inflow.js';
import type { Carrier, HttpCall, HttpMeta } from './server-call.js';

/** By server, the requests that are open: waiting, being read, running or being answered. */
const openRequests = new WeakMap<Host, number>();

/** The server's half of one connection, whichever version of HTTP it speaks. */
export abstract class HttpConnection implements ServerConnection, Carrier {
  readonly protocol: string;
  readonly host: Host;
  readonly client: Client;
  readonly session: Session;
  readonly input = new Input();
  protected readonly socket: Socket;
  /** Close once the work is done. */
  protected finishing: boolean;
  readonly #calls = new Set<HttpCall>();
  readonly #watches: readonly StallWatch[];
  #replyBytes = 0;
  #waitingForRoom: (() => void)[] = [];
  /** How much had been read when all of it was last known to belong to whole requests. */
  #accounted = 0;
  #ticks = 0;
  #nextDeadline = Infinity;
  #deadlineTimer: NodeJS.Timeout | undefined;
  #linger: NodeJS.Timeout | undefined;
  #error: TensorwireError | undefined;

  constructor(socket: Socket, client: Client, host: Host, protocol: string) {
    this.protocol = protocol;
    this.host = host;
    this.client = client;
    this.socket = socket.on('close', this.#onClosed.bind(this));
    this.finishing = host.stopping;
    this.session = host.openSession(client, this, true);
    const { idleTimeoutMs, stallTimeoutMs: limit } = host.settings;
    const activity = (): number => (this.#calls.size > 0 ? --this.#ticks : socket.bytesRead);
    this.#watches = [
      new StallWatch(idleTimeoutMs, activity, this.finish.bind(this)),
      new StallWatch(limit, this.#look.bind(this), () => {
        const text = `a request's headers were not finished within ${limit} ms (stallTimeoutMs)`;
        this.fail(new TensorwireError('TIMEOUT', text, { field: 'stallTimeoutMs', limit }));
      }),
    ];
  }

  reply({ call }: HttpMeta, reply: PackedMessage, options: ReplyOptions): Promise<void> | undefined {
    return call.reply(reply, options);
  }

  refuse({ call }: HttpMeta, refusal: Refusal): void {
    call.refuse(refusal);
  }

  checkStreams({ call }: HttpMeta, method: AnyMethod): void {
    call.checkStreams(method);
  }

  openCallStream({ call }: HttpMeta, method: AnyMethod): ServerStream {
    return call.openStream(method);
  }

  onSessionChanged(): void {
    // Each call waits for its own verdict, and ends with its own response.
  }

  finish(): void {
    this.finishing = true;
    this.#closeIfIdle();
  }

  close(): void {
    this.socket.destroy();
  }

  room(): Promise<void> | undefined {
    if (this.#replyBytes < MAX_QUEUED_BYTES) return undefined;
    return new Promise((resolve) => this.#waitingForRoom.push(resolve));
  }

  onReplyBytes(change: number): void {
    if ((this.#replyBytes += change) >= MAX_QUEUED_BYTES || this.#waitingForRoom.length === 0) return;
    for (const resolve of this.#waitingForRoom.splice(0)) resolve();
  }

  /** The calls share one timer, since a timer for each is a large part of a small call's cost. */
  onDeadline(deadline: number): void {
    if (deadline >= this.#nextDeadline) return;
    this.#nextDeadline = deadline;
    clearTimeout(this.#deadlineTimer);
    this.#deadlineTimer = setTimeout(
      this.#expire.bind(this),
      timerDelay(deadline - performance.now()),
    ).unref();
  }

  abstract onStreaming(): void;

  /** For the end of a subclass's constructor. */
  protected start(): void {
    for (const watch of this.#watches) watch.start();
    if (this.finishing) this.#closeIfIdle();
  }

  /** Runs the call. Its response's `close` event is to call what this returns. */
  protected accept(call: HttpCall): () => void {
    const { maxStreams, maxConcurrency, maxConnections } = this.host.settings;
    const count = this.#countRequests(1);
    const busy =
      this.#calls.add(call).size > maxStreams
        ? limitError("a connection's requests", this.#calls.size, maxStreams, 'maxStreams')
        : count > maxConcurrency + maxConnections &&
          limitError(
            'the open requests',
            count,
            maxConcurrency + maxConnections,
            'maxConcurrency and maxConnections',
          );
    if (busy) call.refuse(refusalOf(inContext('the server is busy', busy, { rpcCode: RpcCode.ELIMIT })));
    else void read(call.serve(this.finishing));
    return this.#onCallClosed.bind(this, call);
  }

  protected fail(error: TensorwireError): void {
    this.#error ??= error;
    this.close();
  }

  /** Notes that all that has been read so far is whole. */
  protected account(): void {
    this.#accounted = this.socket.bytesRead;
  }

  /** Bytes have come that are no request yet. It is to call `account` if it learns that they are not the start of one. */
  protected abstract onStrayBytes(): void;

  /** Closes in a way that loses nothing that has been written. */
  protected abstract closeGracefully(): void;

  #expire(): void {
    const now = performance.now();
    this.#nextDeadline = Infinity;
    for (const call of this.#calls) if (call.deadline <= now) call.expire();
    this.onDeadline([...this.#calls].reduce((next, { deadline }) => Math.min(next, deadline), Infinity));
  }

  #countRequests(change: number): number {
    const count = (openRequests.get(this.host) ?? 0) + change;
    openRequests.set(this.host, count);
    return count;
  }

  /** What it gives stands still from a request's first byte until its headers are whole, however steadily they trickle. */
  #look(): number {
    for (const call of this.#calls) call.checkProgress();
    if (this.#calls.size > 0 || this.socket.bytesRead === this.#accounted) return --this.#ticks;
    this.onStrayBytes();
    return this.#accounted;
  }

  #onCallClosed(call: HttpCall): void {
    if (!this.#calls.delete(call)) return;
    this.#countRequests(-1);
    call.onClosed();
    if (this.#calls.size === 0) this.account();
    if (this.finishing) this.#closeIfIdle();
  }

  #closeIfIdle(): void {
    clearTimeout(this.#linger);
    if (this.#calls.size > 0 || this.socket.destroyed) return;
    this.#linger = setTimeout(() => {
      if (this.#calls.size === 0) this.closeGracefully();
    }, LINGER_MS);
  }

  #onClosed(): void {
    clearTimeout(this.#linger);
    clearTimeout(this.#deadlineTimer);
    for (const watch of this.#watches) watch.stop();
    for (const call of this.#calls) this.#onCallClosed(call);
    this.session.onClientGone();
    this.session.onClosed(this.#error);
  }
}
