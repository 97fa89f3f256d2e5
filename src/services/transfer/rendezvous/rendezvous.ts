import { randomBytes } from 'node:crypto';
import { abortError, checkSignal, onAbort, type Abortable } from '../../../core/abort.js';
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { checkFunction, checkInteger, checkObject, invalid } from '../../../core/checks.js';
import { checkDevice, type Device } from '../../../core/device/device.js';
import { asError, fieldError, inContext, TensorwireError } from '../../../core/errors.js';
import { typeText } from '../../../core/tensor/shape.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import { Channel, type ChannelOptions } from '../../../rpc/client/channel.js';
import { channelSettings } from '../../../rpc/client/options.js';
import type { ServerOptions } from '../../../rpc/server/options.js';
import { Server, type CloseOptions } from '../../../rpc/server/server.js';
import { addressText, parseAddress } from '../../../transport/address.js';
import { openStream } from '../pipe/ends.js';
import { Pipe } from '../pipe/pipe.js';
import {
  mismatch,
  PIPES,
  readIncarnation,
  RECEIVE,
  receiveOver,
  rendezvousRoutes,
  STATUS,
} from './remote.js';
import { checkSlot, Table, type Slot } from './table.js';

/** The options of a `Rendezvous`. */
export interface RendezvousOptions {
  /** The options of the server that answers peers once `listen` is called. */
  readonly server?: ServerOptions;
  /** The options of the channels to peers. Their `timeoutMs` covers reaching a peer, not the wait for its producer. */
  readonly client?: ChannelOptions;
  /** The most bytes that a receive from a peer allocates. The default is 4 GiB. */
  readonly maxTensorSize?: number;
}

/** The options of `Rendezvous.consume`. */
export interface ConsumeOptions extends Abortable {
  /** The `incarnation` that the producer's rendezvous must have. Another is `MISMATCH`, and leaves the producer waiting. */
  readonly incarnation?: bigint;
}

/** The options of `Rendezvous.receive`. */
export interface ReceiveOptions extends ConsumeOptions {
  /** The address of the producer's rendezvous, or a channel to it. The default is this rendezvous. */
  readonly from?: string | Channel;
  /** Your own tensor to fill in place of new memory. It must have the same dtype and shape. */
  readonly into?: TensorLike;
  /** Where new memory is allocated if there is no `into`. The default is `cpu`. */
  readonly device?: Device;
}

interface Peer {
  readonly channel: Channel;
  /** The first that it showed. */
  incarnation?: bigint | undefined;
}

const peerKey = (peer: string | Channel): string | Channel =>
  peer instanceof Channel ? peer : addressText(parseAddress(peer));

function checkIncarnation(whose: string, found: bigint, expected: unknown): void {
  if (expected === undefined || found === expected) return;
  if (typeof expected !== 'bigint') throw invalid('incarnation', expected, 'it must be a bigint');
  throw fieldError(
    'MISMATCH',
    'incarnation',
    expected,
    `${whose} has ${found}, so it has probably restarted`,
    found,
  );
}

function checkOptions(options: Abortable): void {
  checkObject('options', options);
  checkSignal(options.signal);
}

/**
 * Hands tensors from a producer to one consumer, in this process or another. The two meet by step and key, in either
 * order, after which the key is free again.
 */
export class Rendezvous extends Server {
  /** A random id that tells this rendezvous from any other that has had its address, as before a restart. */
  readonly incarnation: bigint = randomBytes(8).readBigUInt64LE();
  readonly #table = new Table();
  readonly #client: ChannelOptions;
  readonly #maxTensorSize: number;
  readonly #peers = new Map<string | Channel, Peer>();
  /** Receives from peers, with their steps. */
  readonly #receives = new Map<AbortController, number>();

  /** Makes a rendezvous. Call `listen` if consumers in other processes are to reach it. */
  constructor(options: RendezvousOptions = {}) {
    checkObject('options', options);
    const { server = {}, client = {}, maxTensorSize = 2 ** 32 } = options;
    checkObject('server', server);
    super(server);
    channelSettings((this.#client = client));
    this.#maxTensorSize = checkInteger('maxTensorSize', maxTensorSize);
    this.serve(rendezvousRoutes(this.#table, this.incarnation));
  }

  /**
   * Offers a tensor by reference, and resolves once a consumer is done with it, so leave it unchanged until then. It
   * rejects if the consumer fails. The signal has no effect while a consumer has the tensor.
   */
  async provide(step: number, key: string, tensor: TensorLike, options: Abortable = {}): Promise<void> {
    checkOptions(options);
    return this.#table.provide(checkSlot(step, key), Tensor.from(tensor), options.signal);
  }

  /** Waits for a producer in this process, and lends its tensor to `use` with no copy. If `use` throws, both sides fail. */
  async consume<T>(
    step: number,
    key: string,
    use: (tensor: Tensor) => T | Promise<T>,
    options: ConsumeOptions = {},
  ): Promise<T> {
    checkOptions(options);
    checkFunction('use', use);
    checkIncarnation('this rendezvous', this.incarnation, options.incarnation);
    const claim = await this.#table.consume(checkSlot(step, key), options.signal);
    try {
      const result = await use(claim.tensor);
      claim.finish();
      return result;
    } catch (thrown) {
      claim.finish(inContext('the consumer', asError(thrown)));
      throw thrown;
    }
  }

  /**
   * Waits for a producer here or at `from`, and copies its tensor. A mismatch or a failed copy fails the producer too,
   * but an abort leaves it waiting.
   */
  async receive(step: number, key: string, options: ReceiveOptions = {}): Promise<Tensor> {
    checkOptions(options);
    const destination = options.into ? Tensor.from(options.into) : checkDevice(options.device);
    const from = options.from === undefined ? undefined : peerKey(options.from);
    if (from !== undefined && from !== this.address)
      return this.#receiveFrom(from, checkSlot(step, key), destination, options);
    const copy = async (tensor: Tensor): Promise<Tensor> => {
      if (!(destination instanceof Tensor)) return tensor.to(destination);
      const error = mismatch(typeText(destination.dtype, destination.shape), tensor);
      if (error) throw error;
      await destination.copyFrom(tensor);
      return destination;
    };
    return this.consume(step, key, copy, options);
  }

  /**
   * Fails everything that waits or comes later, in one step or in all, with the first reason that was given. That
   * includes receives from peers. A producer and a consumer that have already met here carry on.
   */
  abort(reason: unknown, step?: number): void {
    const error = asError(reason ?? new Error('the rendezvous was aborted'), 'ABORTED');
    this.#table.abort(error, step === undefined ? undefined : checkInteger('step', step));
    this.#cancelReceives(step, error);
  }

  /** Fails what still waits in the step with `CLOSED`, and forgets that it was aborted. */
  endStep(step: number): void {
    this.#cancelReceives(step, this.#table.end(checkInteger('step', step)));
  }

  /** Resolves if the peer answers in time. It rejects with `MISMATCH` if the peer has restarted since it was first reached. */
  async checkPeer(
    address: string | Channel,
    options: Abortable & {
      /** The milliseconds that the peer has to answer. The default is 5 s. */
      readonly timeoutMs?: number;
    } = {},
  ): Promise<void> {
    checkOptions(options);
    if (peerKey(address) === this.address) return;
    const peer = this.#peer(peerKey(address));
    const { signal, timeoutMs = 5000 } = options;
    const { message, attachment } = await peer.channel.invoke(STATUS, NO_BYTES, { signal, timeoutMs });
    attachment.dispose();
    this.#checkStatus(peer, message, undefined);
  }

  /** Forgets a peer's incarnation, so that it is accepted again after a restart. */
  forgetPeer(address: string | Channel): void {
    const peer = this.#peers.get(peerKey(address));
    if (peer) peer.incarnation = undefined;
  }

  /** Fails everything that waits with `CLOSED`, gives transfers to peers `graceMs` to finish, and closes every connection. */
  override async close(options: CloseOptions = {}): Promise<void> {
    this.abort(new TensorwireError('CLOSED', 'the rendezvous was closed'));
    await super.close(options);
    for (const { channel } of this.#peers.values()) channel.close();
    this.#peers.clear();
  }

  #peer(key: string | Channel): Peer {
    const peer = this.#peers.get(key) ?? {
      channel: new Channel(key, key instanceof Channel ? {} : this.#client),
    };
    this.#peers.set(key, peer);
    return peer;
  }

  #checkStatus(peer: Peer, status: Uint8Array, expected: bigint | undefined): void {
    const found = readIncarnation(status);
    checkIncarnation(peer.channel.connections.name, found, expected ?? peer.incarnation);
    peer.incarnation = found;
  }

  #cancelReceives(step: number | undefined, error: TensorwireError): void {
    for (const [controller, own] of this.#receives)
      if (step === undefined || own === step) controller.abort(error);
  }

  async #receiveFrom(
    from: string | Channel,
    slot: Slot,
    destination: Tensor | Device,
    options: ConsumeOptions,
  ): Promise<Tensor> {
    const name = from instanceof Channel ? from.connections.name : from;
    const controller = new AbortController();
    const { signal } = controller;
    const relay = (fired: AbortSignal): void => {
      controller.abort(abortError(`the receive from ${name}`, fired));
    };
    if (options.signal?.aborted) relay(options.signal);
    const aborted = this.#table.errorOf(slot.step);
    if (aborted) throw aborted;
    const stopListening = onAbort(options.signal, relay);
    this.#receives.set(controller, slot.step);
    try {
      const peer = this.#peer(from);
      const { end, reply } = await openStream(peer.channel, RECEIVE, PIPES, { signal });
      const pipe = new Pipe(end, PIPES);
      try {
        this.#checkStatus(peer, reply, options.incarnation);
      } catch (thrown) {
        await pipe.close({ flush: false });
        throw thrown;
      }
      return await receiveOver(pipe, slot, destination, this.#maxTensorSize, signal);
    } catch (thrown) {
      throw signal.aborted ? signal.reason : thrown;
    } finally {
      stopListening();
      this.#receives.delete(controller);
    }
  }
}
