// Triton's system shared memory: a file of /dev/shm through which a call's tensors pass, in place of the connection.
import { randomUUID } from 'node:crypto';
import { readSync, rmSync, writeSync } from 'node:fs';
import { open, rm, type FileHandle } from 'node:fs/promises';
import { ignore, unlessAborted } from '../../../core/abort.js';
import { detachedError, stillHolds } from '../../../core/buffer/bytes.js';
import { checkInteger, invalid } from '../../../core/checks.js';
import type { Device } from '../../../core/device/device.js';
import { asError, fieldError, ioError, limitError, TensorwireError } from '../../../core/errors.js';
import { cleanUpAtExit } from '../../../core/exit-cleanup.js';
import { NO_LOD } from '../../../core/tensor/lod.js';
import { byteLengthOf } from '../../../core/tensor/shape.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import { nextSlice, sliceIsOver } from '../../../core/time-slice.js';
import type { CallOptions, Reply } from '../../../rpc/client/interceptors.js';
import { checkFits } from '../../../schema/payload/filling.js';
import { tensorMap } from '../../../schema/payload/layout.js';
import { tensorText, type Signature } from '../../../schema/signature.js';
import { BytesTensor, joinStrings } from '../bytes-tensor.js';
import { REGION, type Inference, type InRegion, type Parameters } from '../messages.js';
import type { Dialect } from './dialects.js';

const FOLDER = '/dev/shm';
const ALIGNMENT = 64;
/** Copying this much takes about a millisecond. */
const STEP = 4 * 1024 * 1024;
const aligned = (offset: number): number => Math.ceil(offset / ALIGNMENT) * ALIGNMENT;

interface Span {
  readonly offset: number;
  readonly byteLength: number;
}

/** Memory that a client shares with one Triton on the same host. The calls that use it take turns. */
export class SharedRegion {
  /** The name under which the region is registered with the server. */
  readonly name = `tensorwire-${randomUUID()}`;
  /** The region's size in bytes, which must hold one call's inputs and outputs. */
  readonly byteLength: number;
  readonly #dialect: Dialect;
  readonly #server: string | undefined;
  #file: FileHandle | undefined;
  #turn: Promise<unknown> = Promise.resolve();
  /** Why it takes no more calls. */
  #ended: string | undefined;

  private constructor(byteLength: number, dialect: Dialect, server: string | undefined) {
    this.byteLength = checkInteger('byteLength', byteLength, 1);
    this.#dialect = dialect;
    this.#server = server;
  }

  /** @internal The file has a name only until the server has opened it, so that none is ever left behind. */
  static async create(byteLength: number, dialect: Dialect, options: CallOptions): Promise<SharedRegion> {
    const region = new SharedRegion(byteLength, dialect, options.server);
    const { name } = region;
    const path = `${FOLDER}/${name}`;
    const withdraw = await cleanUpAtExit(() => {
      rmSync(path, { force: true });
    });
    try {
      region.#file = await open(path, 'wx+', 0o600).catch((thrown: unknown) => {
        throw ioError(`create ${path}`, thrown);
      });
      // A page that /dev/shm had no room for would otherwise kill the server when it first wrote there.
      const zeros = new Uint8Array(Math.min(STEP, byteLength));
      for (let at = 0; at < byteLength; at += STEP)
        await region.#transfer('write', zeros.subarray(0, byteLength - at), at);
      await dialect.ask(
        'SystemSharedMemoryRegister',
        { name, key: `/${name}`, byte_size: byteLength },
        options,
      );
      return region;
    } catch (thrown) {
      await region.#file?.close();
      throw thrown;
    } finally {
      await rm(path, { force: true });
      await withdraw();
    }
  }

  /** Waits for the region's calls, and then unregisters it. A server keeps a region that is never closed. */
  async close(): Promise<void> {
    await this.#inTurn(async () => {
      const file = this.#file;
      if (file === undefined) return;
      [this.#file, this.#ended] = [undefined, 'it was closed'];
      await file.close();
      await this.#dialect.ask('SystemSharedMemoryUnregister', { name: this.name }, { server: this.#server });
    });
  }

  /** Calls `close` at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Outputs of strings, whose size a reply does not tell, still come over the connection. */
  infer(
    request: Inference,
    signature: Signature | undefined,
    options: CallOptions & { readonly device: Device },
  ): Promise<Reply<Inference>> {
    return this.#inTurn(async () => {
      if (this.#ended)
        throw new TensorwireError('CLOSED', `the region cannot be used, because ${this.#ended}`);
      const into = tensorMap('into', options.into ?? {});
      const { inRegion, end } = await this.#write(request);
      const names = request.chosen?.size ? [...request.chosen.keys()] : Object.keys(signature?.outputs ?? {});
      const spans = this.#share(
        names.filter((name) => signature?.outputs[name]?.dtype !== 'bytes'),
        into,
        end,
      );
      const chosen = new Map(names.map((name) => [name, this.#parametersOf(spans.get(name))]));
      const reply = await this.#dialect
        .infer(
          { ...request, tensors: new Map(), inRegion, chosen },
          { server: this.#server, ...options, into: undefined, backupRequestMs: Infinity },
        )
        .catch((thrown: unknown) => {
          if (!asError(thrown).remote)
            this.#ended ??= 'a call was given up, whose outputs the server may yet write there';
          throw thrown;
        });
      for (const [name, type] of reply.message.inRegion ?? [])
        reply.message.tensors.set(
          name,
          await this.#read(name, type, spans.get(name), into.get(name), options.device),
        );
      return reply;
    }, options.signal);
  }

  /** The signal can end the wait. Once the action has begun, it has to be let finish with the caller's memory. */
  #inTurn<T>(action: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const before = this.#turn;
    const result = unlessAborted('the call', before, signal).then(action);
    this.#turn = Promise.allSettled([before, result]).then(ignore);
    return result;
  }

  #parametersOf(span: Span | undefined): Parameters {
    return span
      ? { [REGION]: this.name, shared_memory_offset: span.offset, shared_memory_byte_size: span.byteLength }
      : {};
  }

  #checkRoom(end: number): void {
    if (end > this.byteLength)
      throw limitError("the size of the call's tensors", end, this.byteLength, "the region's byteLength");
  }

  async #write({ tensors }: Inference): Promise<{ inRegion: Map<string, InRegion>; end: number }> {
    const inRegion = new Map<string, InRegion>();
    let offset = 0;
    for (const [name, value] of tensors) {
      const bytes =
        value instanceof BytesTensor
          ? joinStrings(value)
          : (value.device === 'cpu' ? value : await value.to('cpu')).bytes;
      this.#checkRoom(offset + bytes.length);
      await this.#transfer('write', bytes, offset);
      inRegion.set(name, {
        dtype: value.dtype,
        shape: value.shape,
        parameters: this.#parametersOf({ offset, byteLength: bytes.length }),
      });
      offset = aligned(offset + bytes.length);
    }
    return { inRegion, end: offset };
  }

  /** An output with a destination gets that much room, and the others equal shares of what is left. */
  #share(names: readonly string[], into: ReadonlyMap<string, Tensor>, start: number): Map<string, Span> {
    const unknown = [...into.keys()].find((name) => !names.includes(name));
    if (unknown !== undefined)
      throw invalid('into', unknown, `the call has no such output of numbers, only ${show(names)}`);
    const fixed = [...into.values()].reduce((sum, { byteLength }) => aligned(sum + byteLength), start);
    const share = Math.max(
      ALIGNMENT,
      ALIGNMENT * Math.floor((this.byteLength - fixed) / ALIGNMENT / (names.length - into.size)),
    );
    const spans = new Map<string, Span>();
    let offset = start;
    for (const name of names) {
      const byteLength = into.get(name)?.byteLength ?? share;
      this.#checkRoom(offset + byteLength);
      spans.set(name, { offset, byteLength });
      offset = aligned(offset + byteLength);
    }
    return spans;
  }

  async #read(
    name: string,
    { dtype, shape }: InRegion,
    span: Span | undefined,
    into: Tensor | undefined,
    device: Device,
  ): Promise<Tensor> {
    const owner = tensorText('outputs', name);
    if (span === undefined || dtype === 'bytes')
      throw fieldError('BAD_VARIABLE', owner, dtype, 'it cannot be read from the region');
    const [spec, byteLength] = [{ dtype, shape, lod: NO_LOD }, byteLengthOf(dtype, shape, 'BAD_VARIABLE')];
    if (into) checkFits(`into[${show(name)}]`, into, spec);
    if (byteLength > span.byteLength)
      throw fieldError(
        'BAD_VARIABLE',
        `the size of ${owner}`,
        byteLength,
        `it had ${span.byteLength} bytes of the region`,
        span.byteLength,
      );
    const target = into ?? Tensor.allocate(spec, byteLength, 'any', device);
    const host = target.device === 'cpu' ? target : Tensor.allocate(spec, byteLength, 'any');
    await this.#transfer('read', host.bytes, span.offset);
    if (host === target) return target;
    await target.copyFrom(host).finally(host.dispose.bind(host));
    return target;
  }

  /** Each step blocks, because another thread could go on using memory that the program had freed meanwhile. */
  async #transfer(verb: 'read' | 'write', bytes: Uint8Array, offset: number): Promise<void> {
    const { fd } = this.#file as FileHandle;
    const { length } = bytes;
    const move: (fd: number, bytes: Uint8Array, at: number, count: number, position: number) => number =
      verb === 'read' ? readSync : writeSync;
    for (let at = 0, count; at < length; at += count) {
      if (sliceIsOver()) await nextSlice();
      if (!stillHolds(bytes, length)) throw detachedError('a tensor');
      try {
        count = move(fd, bytes, at, Math.min(STEP, length - at), offset + at);
      } catch (thrown) {
        throw ioError(`${verb} the region`, thrown);
      }
      if (count === 0) throw new TensorwireError('IO', 'the region has been made smaller');
    }
  }
}
