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

export interface RendezvousOptions {
  /** For `listen`. */
  readonly server?: ServerOptions;
  /** For reaching peers. `timeoutMs` covers that, and not the wait for a producer. */
  readonly client?: ChannelOptions;
  /** The largest tensor that a receive from a peer allocates: 4 GiB. */
  readonly maxTensorSize?: number;
}

export interface ConsumeOptions extends Abortable {
  /** Fails with `MISMATCH`, and leaves the producer waiting, unless the producer's rendezvous has this one. */
  readonly incarnation?: bigint;
}

export interface ReceiveOptions extends ConsumeOptions {
  /** The address of the producer's rendezvous, or a channel to it: this one, unless set. */
  readonly from?: string | Channel;
  /** Must have the tensor's dtype and shape. */
  readonly into?: TensorLike;
  /** Of new memory, if there is no `into`. */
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

/** Tensors by step and key, from a producer to one consumer, whichever comes first. A key is free again once they meet. */
export class Rendezvous extends Server {
  /** Tells this rendezvous from any other that had its address. */
  readonly incarnation: bigint = randomBytes(8).readBigUInt64LE();
  readonly #table = new Table();
  readonly #client: ChannelOptions;
  readonly #maxTensorSize: number;
  readonly #peers = new Map<string | Channel, Peer>();
  /** Receives from peers, with their steps. */
  readonly #receives = new Map<AbortController, number>();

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
   * Offers the tensor by reference: leave it unchanged until this settles, which is when a consumer is done with it. It rejects if that
   * failed. The signal has no effect while a consumer has it.
   */
  async provide(step: number, key: string, tensor: TensorLike, options: Abortable = {}): Promise<void> {
    checkOptions(options);
    return this.#table.provide(checkSlot(step, key), Tensor.from(tensor), options.signal);
  }

  /** Gives `use` the producer's own tensor, until it has finished. If it throws, so does the producer's call. */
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

  /** Copies the tensor, always. A mismatch or a failed copy fails the producer too; an abort leaves it waiting. */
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
   * Fails what waits in one step, or in all, here and from peers; and all that comes later, with the first such reason.
   * A producer and a consumer that have met here carry on.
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

  /** Resolves if the peer answers in time, 5 s unless set, and has not restarted since it was first reached. */
  async checkPeer(
    address: string | Channel,
    options: Abortable & { readonly timeoutMs?: number } = {},
  ): Promise<void> {
    checkOptions(options);
    if (peerKey(address) === this.address) return;
    const peer = this.#peer(peerKey(address));
    const { signal, timeoutMs = 5000 } = options;
    const { message, attachment } = await peer.channel.invoke(STATUS, NO_BYTES, { signal, timeoutMs });
    attachment.dispose();
    this.#checkStatus(peer, message, undefined);
  }

  /** Accepts whichever incarnation the peer shows next. */
  forgetPeer(address: string | Channel): void {
    const peer = this.#peers.get(peerKey(address));
    if (peer) peer.incarnation = undefined;
  }

  /** Fails all that waits with `CLOSED`, lets transfers to peers finish for up to 5 s, and closes every connection. */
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
