// The model store's calls, and the tensors that the ranges of its pushes and pulls add up to.
import { asBuffer } from '../../core/buffer/bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { asError, fieldError, limitError, TensorwireError } from '../../core/errors.js';
import { HEAP_LIMIT } from '../../core/heap.js';
import { show } from '../../core/text.js';
import type { RpcFrame } from '../../protocol/baidu-std/wire/frame-parser.js';
import type { RequestMeta } from '../../protocol/meta.js';
import { CONTENT_TYPES } from '../../schema/content-type.js';
import { atOnce, Meter } from '../../schema/payload/meter.js';
import { loadBuiltIn, type Schema } from '../../schema/schema.js';
import { countFrom, heapBytesOf, readManifest } from '../../services/store/manifest.js';
import type { ModelTensor, TensorInfo } from '../../services/store/manifest.js';
import type { ManifestMessage, RangesRequest, RequestOf } from '../../services/store/messages.js';
import { Assembly } from './assembly.js';
import type { Contents } from './dialects.js';

/** The fields that matter here, of any of the service's messages. */
type Message = Partial<RequestOf<'Declare'> & RangesRequest>;
type Ranges = RangesRequest['ranges'];
type Found = [string, ModelTensor][];

interface Transfer {
  /** Shown in place of the lease, which anyone who read it could use. */
  readonly label: string;
  /** By index. One that has been given out is null, so that a repeat does not give it again. */
  readonly tensors: Map<number, Assembly | null>;
  /** A push is to write every tensor that it declares, but a pull may read only some. */
  pushes: boolean;
  /** Of ranges whose tensors no captured manifest describes. */
  undescribedBytes: number;
}

/** A compressed message can describe far more than it takes in the capture. */
const MAX_HEAP = Math.floor(HEAP_LIMIT / 4);
const RANGE_HEAP = 256;

const heapOf = ({ name, lod, rowIds }: TensorInfo): number =>
  heapBytesOf(name, lod) + (rowIds?.rows.byteLength ?? 0);

let schema: Schema | undefined;

/** It is given a capture's frames in order. */
export class StoreTransfers {
  readonly #all: Transfer[] = [];
  readonly #byLease = new Map<string, Transfer>();
  /** By call, what takes its reply. */
  readonly #awaited = new WeakMap<RequestMeta, (reply: Message, attachment: IOBuf, found: Found) => void>();
  #heapBytes = 0;

  /** Undefined if it is no message of the store's. Its variables are the tensors that it completes. */
  contents(
    { meta, message: bytes, attachment }: RpcFrame,
    call: RequestMeta | undefined,
  ): Contents | undefined {
    if (!call?.service.endsWith('TensorStore')) return undefined;
    schema ??= loadBuiltIn(['tensorwire_store.proto']);
    const type = schema.findMethod(call.service, call.method)?.[meta.request ? 'request' : 'response'];
    if (!type) return undefined;
    const payload = type.unpack(bytes, undefined, { contentType: CONTENT_TYPES[meta.contentType] });
    payload.attachment.dispose();
    const message = payload.message as Message;
    const transfer = message.lease && this.#transferOf(message.lease, call.method.startsWith('Begin'));
    const json = { ...(type.toJson(message) as object), ...(transfer && { lease: transfer.label }) };
    const variables: Found = [];
    try {
      if (transfer) this.#request(transfer, call, message, attachment, variables);
      else this.#awaited.get(call)?.(message, attachment, variables);
      return { json, variables };
    } catch (thrown) {
      return { json, variables, error: asError(thrown) };
    }
  }

  /** What the capture lacks, once it has ended. */
  *faults(): Generator<TensorwireError, void, void> {
    for (const { label, tensors, pushes, undescribedBytes: value } of this.#all) {
      const fault = (text: string): TensorwireError =>
        new TensorwireError('BAD_FILE', `the ${pushes ? 'push' : 'pull'} ${label}: ${text}`, {
          field: 'gap',
        });
      if (value > 0) yield fault(`${value} bytes are of tensors whose manifest is missing from the capture`);
      const cut = [...tensors.values()].flatMap((each) => (each && (pushes || each.pieces > 0) ? each : []));
      const names = cut.map(({ info }) => info.name);
      if (cut.length > 0)
        yield fault(`the capture lacks bytes of ${cut.length} of its tensors: ${show(names)}`);
    }
  }

  /** An id can be used again once its lease has ended. */
  #transferOf(lease: Uint8Array, begins: boolean): Transfer {
    const key = asBuffer(lease).toString('hex', 0, 16);
    let transfer = this.#byLease.get(key);
    if (transfer === undefined || (begins && transfer.tensors.size > 0)) {
      transfer = {
        label: `#${this.#all.length + 1}`,
        tensors: new Map(),
        pushes: false,
        undescribedBytes: 0,
      };
      this.#all.push(transfer);
      this.#byLease.set(key, transfer);
    }
    return transfer;
  }

  #request(transfer: Transfer, call: RequestMeta, message: Message, attachment: IOBuf, found: Found): void {
    const { first = 0n, ranges = [] } = message;
    this.#hold(RANGE_HEAP * ranges.length);
    transfer.pushes ||= call.method === 'Declare' || call.method === 'Write';
    if (call.method === 'Declare') this.#describe(transfer, first, message.manifest, found);
    else if (call.method === 'Write') this.#fill(transfer, ranges, attachment, found);
    else if (call.method === 'ListTensors')
      this.#awaited.set(call, ({ manifest }, _, into) => {
        this.#describe(transfer, first, manifest, into);
      });
    else if (call.method === 'Read')
      this.#awaited.set(call, (_, bytes, into) => {
        this.#fill(transfer, ranges, bytes, into);
      });
  }

  #describe(transfer: Transfer, first: bigint, manifest: ManifestMessage | undefined, found: Found): void {
    const start = countFrom('first', first);
    for (const [at, info] of atOnce(readManifest(manifest, new Meter())).entries()) {
      if (transfer.tensors.has(start + at)) continue;
      this.#hold(heapOf(info));
      transfer.tensors.set(start + at, new Assembly(info));
      this.#giveIfWhole(transfer, start + at, found);
    }
  }

  #fill(transfer: Transfer, ranges: Ranges, attachment: IOBuf, found: Found): void {
    this.#hold(-RANGE_HEAP * ranges.length);
    const total = ranges.reduce((sum, { length }) => sum + (length > 0 ? Number(length) : NaN), 0);
    if (total !== attachment.length)
      throw fieldError(
        'BAD_VARIABLE',
        "the attachment's size",
        attachment.length,
        'its ranges must add up to it',
      );
    let at = 0;
    for (const { tensor: index, offset, length } of ranges) {
      const [assembly, start] = [transfer.tensors.get(index), at];
      at += Number(length);
      if (assembly === undefined) transfer.undescribedBytes += at - start;
      if (assembly?.add(Number(offset), attachment.toBytes(start, at))) this.#hold(RANGE_HEAP);
      this.#giveIfWhole(transfer, index, found);
    }
  }

  #giveIfWhole({ tensors }: Transfer, index: number, found: Found): void {
    const assembly = tensors.get(index);
    if (!assembly?.whole) return;
    tensors.set(index, null);
    this.#hold(-heapOf(assembly.info) - RANGE_HEAP * assembly.pieces);
    found.push([assembly.info.name, assembly.tensor()]);
  }

  #hold(bytes: number): void {
    const total = this.#heapBytes + bytes;
    if (total > MAX_HEAP) throw limitError('the memory for tensors that are not yet whole', total, MAX_HEAP);
    this.#heapBytes = total;
  }
}
