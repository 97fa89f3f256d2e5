import { asError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { CallMeta } from '../../protocol/meta.js';
import type { ServerConnection, Session } from '../../protocol/server.js';
import { payloadOf } from '../../schema/service.js';
import type { Client } from '../../transport/admission.js';
import { Authentication } from './authentication.js';
import type { Dispatcher, Origin } from './dispatcher.js';
import { replyError } from './faults.js';
import { ArrivingCall } from './incoming-call.js';
import { Responder } from './responder.js';
import type { ServerCall } from './server-call.js';

/** One connection's client: whether it has been authenticated, and its calls from their arrival until they run. */
export class ClientSession implements Session, Origin {
  readonly peer: string;
  readonly connection: ServerConnection;
  readonly responder: Responder;
  readonly running = new Set<ServerCall>();
  ended = false;
  refused = false;
  readonly #dispatcher: Dispatcher;
  readonly #authentication: Authentication;
  readonly #onClosed: () => void;
  /** Calls that were read while the credential was being checked. */
  #held: ArrivingCall[] = [];

  constructor(client: Client, connection: ServerConnection, dispatcher: Dispatcher, onClosed: () => void) {
    this.peer = client.peer;
    this.connection = connection;
    this.responder = new Responder(connection, dispatcher.settings, client.peer);
    this.#dispatcher = dispatcher;
    this.#authentication = new Authentication(dispatcher.settings.authenticate, client);
    this.#onClosed = onClosed;
  }

  get identity(): unknown {
    return this.#authentication.identity;
  }

  get authenticated(): boolean {
    return this.#authentication.state === 'open';
  }

  get paused(): boolean {
    return this.#held.length > 0;
  }

  get busy(): boolean {
    return this.running.size > 0 || this.paused;
  }

  begin(meta: CallMeta, streamCount: number, late: boolean): ArrivingCall {
    const call = new ArrivingCall(meta, streamCount, this.#dispatcher, this.#onArrived);
    try {
      this.#authentication.present(meta.authenticationData);
      if (this.#authentication.state === 'refused') throw this.#authentication.refusal;
      if (late) throw new TensorwireError('CLOSED', 'the server is stopping', { rpcCode: RpcCode.ELOGOFF });
      call.method = this.#dispatcher.services.find(meta.request);
    } catch (thrown) {
      call.error = asError(thrown);
    }
    return call;
  }

  onReplyLost(meta: CallMeta, error: TensorwireError): void {
    this.responder.refuse(meta, replyError(error));
  }

  onClientGone(): void {
    this.ended = true;
    for (const call of this.running) call.abort();
  }

  onClosed(error: TensorwireError | undefined): void {
    this.#onClosed();
    if (error) this.responder.report('closed the connection from', error);
  }

  /** Nothing is run or told, not even that a method is unknown, until the client has been authenticated. */
  readonly #onArrived = (call: ArrivingCall): void => {
    if (this.#authentication.state !== 'deciding' && !this.paused) this.#answer(call);
    else if (this.#held.push(call) === 1)
      void this.#authentication.decided?.then(() => {
        for (const held of this.#held) this.#answer(held);
        this.#held = [];
        this.connection.onSessionChanged();
      });
  };

  #answer(call: ArrivingCall): void {
    const { meta, method, memory, streamCount, filling } = call;
    if (this.#authentication.state === 'refused') {
      call.abandon();
      if (!this.refused) this.responder.refuse(meta, this.#authentication.refusal);
      this.refused = true;
      return;
    }
    try {
      if (call.error || !method || !filling) throw call.error as TensorwireError;
      // Other calls may have begun while this one was arriving, or was held.
      this.#dispatcher.checkRoom(method);
      this.#dispatcher.run(
        { meta, method, memory, streamCount, payload: payloadOf(method.request, filling.take()) },
        this,
      );
      filling.abandon();
    } catch (thrown) {
      call.abandon();
      this.responder.refuse(meta, asError(thrown), method);
    }
  }
}
