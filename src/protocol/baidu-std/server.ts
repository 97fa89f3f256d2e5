// Not the global, which a user's fake timers would replace, leaving the server unable to close.
import { clearTimeout, setTimeout } from 'node:timers';
import type { Sink } from '../../core/buffer/sink.js';
import { asError, fieldError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { Authentication } from '../../rpc/server/authentication.js';
import { CallMemory } from '../../rpc/server/call-memory.js';
import type { Arrival, Dispatcher, Origin } from '../../rpc/server/dispatcher.js';
import type { Client } from '../../rpc/server/options.js';
import type { ServerCall } from '../../rpc/server/server-call.js';
import type { Method } from '../../rpc/server/services.js';
import { Filling } from '../../schema/payload/filling.js';
import type { Link } from '../../transport/link.js';
import { StallWatch } from '../stall-watch.js';
import { Connection, type Role } from './connection.js';
import { Responder } from './responder.js';
import { StreamTable } from './stream/table.js';
import type { RpcMeta } from './wire/meta.js';
import type { StreamMeta } from './wire/stream-meta.js';

// While this much waits to be written, no more requests are read: a peer that never reads holds only this.
const MAX_QUEUED_BYTES = 16 * 1024 * 1024;
const MAX_QUEUED_REPLIES = 1024;
/**
 * How long a connection with no work stays open before we close it. A call that is on its way then gets 2003, and can be
 * sent elsewhere; a client whose connection just closes cannot always tell that its call did not run.
 */
const LINGER_MS = 50;
/** A meta below this size is not worth counting; and about what each of its user fields and stream ids takes. */
const SMALL_META = 1024;
const META_ENTRY_BYTES = 96;

/** A call that has been read: whole, or with the reason why it cannot run. Its filling owns the payload until it runs. */
type Outcome =
  | (Omit<Arrival, 'payload'> & { readonly filling: Filling<unknown> })
  | { readonly meta: RpcMeta; readonly method: Method | undefined; readonly error: TensorwireError };

/** The server's half of one connection. */
export class ServerConnection implements Role, Origin {
  readonly connection: Connection;
  readonly peer: string;
  readonly responder: Responder;
  readonly running = new Set<ServerCall>();
  ended = false;
  readonly #dispatcher: Dispatcher;
  readonly #authentication: Authentication;
  readonly #streams: StreamTable;
  readonly #idle: StallWatch;
  readonly #onClosed: () => void;
  /** Calls that were read while the credential was being judged. */
  #undecided: Outcome[] = [];
  /** Close once the work is done: the peer has sent its last, has been refused, or the server is stopping. */
  #finishing = false;
  #refused = false;
  /** Whether the frame being read began before the server was told to stop. */
  #admitted = false;
  #method: Method | undefined;
  #filling: Filling<unknown> | undefined;
  #memory: CallMemory | undefined;
  /** The size of the decompressed message, which is held until its frame ends. */
  #expandedBytes = 0;
  #linger: NodeJS.Timeout | 'over' | undefined;

  constructor(link: Link, client: Client, dispatcher: Dispatcher, onClosed: () => void) {
    const { settings } = dispatcher;
    this.peer = client.peer;
    this.#dispatcher = dispatcher;
    this.#onClosed = onClosed;
    this.#authentication = new Authentication(settings.authenticate, client);
    this.connection = new Connection(this, settings, dispatcher.budget);
    this.#streams = new StreamTable(this.connection, this.onFlushed.bind(this));
    this.responder = new Responder(this.#streams, settings, this.peer);
    let busyTicks = 0;
    const activity = (): number =>
      (busyTicks += Number(this.#busy)) + this.connection.reader.received + this.connection.queue.written;
    this.#idle = new StallWatch(settings.idleTimeoutMs, activity, this.finish.bind(this));
    this.#idle.start();
    this.connection.attach(link);
  }

  get identity(): unknown {
    return this.#authentication.identity;
  }

  get decodedBytes(): number {
    return this.#memory?.bytes ?? 0;
  }

  /** Answers the calls in hand and the one being read, refuses later ones, and closes when all is written. */
  finish(): void {
    if (!this.#finishing) this.#admitted = this.connection.reader.midFrame;
    this.#finishing = true;
    this.onFlushed();
  }

  openRpc(meta: RpcMeta, message: Uint8Array): Sink {
    const method = (this.#method = this.#admit(meta));
    const { bodySize, metaSize } = this.connection.reader;
    this.#dispatcher.checkRoom(method);
    this.#dispatcher.memory.checkRoom(0, bodySize);
    const memory = (this.#memory = new CallMemory(this.#dispatcher.memory));
    if (metaSize > SMALL_META) {
      const entries = (meta.userFields?.size ?? 0) + (meta.streamSettings?.extraStreamIds.length ?? 0);
      const size = 2 * metaSize + META_ENTRY_BYTES * entries;
      memory.charge(size, size);
    }
    this.#expandedBytes = meta.compressType === 0 ? 0 : message.length;
    memory.charge(this.#expandedBytes, 0);
    return (this.#filling = new Filling(method.reader(meta.contentType), message, meta.attachmentSize, {
      device: this.#dispatcher.settings.device,
      limits: this.connection.settings,
      warmBytes: this.connection.warmBytes,
      account: memory,
    }));
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    const filling = this.#filling;
    const memory = this.#memory;
    let method = this.#method;
    let outcome: Outcome;
    try {
      // As in brpc, an unknown method is reported ahead of a damaged payload.
      method ??= this.#admit(meta);
      if (fault) throw fault;
      if (filling === undefined || memory === undefined)
        throw fieldError(
          'BAD_FRAME',
          'response.error_code',
          meta.response?.errorCode,
          'a request cannot have one',
          0,
        );
      memory.charge(meta.attachmentSize - this.#expandedBytes, 0);
      outcome = { meta, method, memory, filling };
    } catch (thrown) {
      filling?.abandon();
      memory?.release();
      outcome = { meta, method, error: asError(thrown) };
    }
    this.#method = this.#filling = this.#memory = undefined;
    if (this.#authentication.state === 'deciding' || this.#undecided.length > 0)
      this.#holdForVerdict(outcome);
    else this.#answer(outcome);
    this.#admitted = false;
    if (this.#backlogged) this.connection.setReading(false);
  }

  openStream(meta: StreamMeta, size: number): Sink | undefined {
    if (this.#authentication.state === 'open') return this.#streams.openStream(meta, size);
    throw new TensorwireError('BAD_FRAME', 'a stream frame came before the client was authenticated', {
      rpcCode: RpcCode.ERPCAUTH,
    });
  }

  closeStream(meta: StreamMeta, fault: TensorwireError | undefined): void {
    this.#admitted = false;
    this.#streams.closeStream(meta, fault);
    if (this.#finishing) this.onFlushed();
  }

  onCallFinished(): void {
    if (this.#finishing) this.onFlushed();
  }

  /** No later reply could reach the client. The wait is for the flush that is running. */
  onCut(_position: number, error: TensorwireError): void {
    process.nextTick(() => {
      this.connection.close(error);
    });
  }

  onEnd(): void {
    this.#lose(
      new TensorwireError('CONNECTION', 'the client closed the connection', { rpcCode: RpcCode.EEOF }),
    );
    this.finish();
  }

  onFlushed(): void {
    const { queue, reader } = this.connection;
    if (this.#finishing && queue.bytes === 0 && !this.#busy) {
      if (this.ended || this.#refused || (this.#linger === 'over' && !reader.midFrame))
        this.connection.close();
      else this.#linger ??= setTimeout(this.#stopLingering.bind(this), LINGER_MS);
    }
    if (!this.ended) this.connection.setReading(!this.#backlogged);
  }

  onClosed(error: TensorwireError | undefined): void {
    this.#idle.stop();
    if (this.#linger !== 'over') clearTimeout(this.#linger);
    this.#filling?.abandon();
    this.#memory?.release();
    this.#lose(error ?? new TensorwireError('CLOSED', 'the server was closed', { rpcCode: RpcCode.ELOGOFF }));
    this.#onClosed();
    if (error) this.responder.report('closed the connection from', error);
  }

  get #busy(): boolean {
    return this.running.size + this.#streams.size + this.#undecided.length > 0;
  }

  get #backlogged(): boolean {
    const { queue } = this.connection;
    return (
      queue.bytes >= MAX_QUEUED_BYTES ||
      queue.waiting >= MAX_QUEUED_REPLIES ||
      this.#undecided.length > 0 ||
      this.#refused
    );
  }

  #stopLingering(): void {
    this.#linger = 'over';
    // Closing a socket with a call unread would reset it.
    this.connection.onReadable();
    this.onFlushed();
  }

  /** The client will send no more, so nothing that waits on it can finish. */
  #lose(error: TensorwireError): void {
    this.ended = true;
    this.responder.gone ??= error;
    this.#streams.failAll(error);
    for (const call of this.running) call.abort();
  }

  #admit(meta: RpcMeta): Method {
    this.#authentication.present(meta.authenticationData);
    if (this.#authentication.state === 'refused') throw this.#authentication.refusal;
    if (this.#finishing && !this.#admitted)
      throw new TensorwireError('CLOSED', 'the server is stopping', { rpcCode: RpcCode.ELOGOFF });
    return this.#dispatcher.services.find(meta.request);
  }

  /** Nothing is run or told, not even that a method is unknown, until the client has been let in. */
  #holdForVerdict(outcome: Outcome): void {
    if (this.#undecided.push(outcome) > 1) return;
    void this.#authentication.decided?.then(() => {
      for (const held of this.#undecided) this.#answer(held);
      this.#undecided = [];
      this.onFlushed();
    });
  }

  #answer(outcome: Outcome): void {
    const { meta, method } = outcome;
    let started = false;
    try {
      if (this.#authentication.state === 'refused') {
        if (!this.#refused) this.responder.refuse(meta, this.#authentication.refusal);
        this.#refused = this.#finishing = true;
        return;
      }
      if ('error' in outcome) throw outcome.error;
      // Other calls may have begun while this one was arriving, or was held.
      this.#dispatcher.checkRoom(outcome.method);
      const payload = outcome.method.payloadOf(outcome.filling.take());
      started = true;
      this.#dispatcher.run({ meta, method: outcome.method, memory: outcome.memory, payload }, this);
    } catch (thrown) {
      this.responder.refuse(meta, asError(thrown), method);
    } finally {
      if ('filling' in outcome) outcome.filling.abandon();
      if ('memory' in outcome && !started) outcome.memory.release();
    }
  }
}
