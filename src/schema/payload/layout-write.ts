// Sends what a layout describes, with each tensor by reference where the wire has its bytes as they are.
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { invalid } from '../../core/checks.js';
import { appendElements, type Elements } from '../../core/device/span.js';
import { fieldError, limitError } from '../../core/errors.js';
import { appendField, built } from '../../core/protobuf/parts.js';
import { DELIMITED, ProtoReader } from '../../core/protobuf/reader.js';
import { sameShape, typeText } from '../../core/tensor/shape.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import { presentFields } from '../absent-default.js';
import { encodeMessage } from '../encode.js';
import type { Message, Plan } from '../plan.js';
import {
  layoutError,
  MAX_PARTS,
  Parts,
  prefixOf,
  setRows,
  type BoundLayout,
  type TensorPart,
} from './layout-parts.js';
import { atOnce, Meter } from './meter.js';
import type { AnsweredRequest, Packed } from './raw.js';
import { appendRecords } from './records.js';
import {
  leafOf,
  pathText,
  setValueAt,
  takeValues,
  valueAt,
  type FieldTree,
  type Leaf,
  type Taken,
  type Values,
} from './tensor-fields.js';

const CODE = 'INVALID_ARGUMENT';
const MAX_SIZE = 2 ** 31 - 1;

/** A sender's message, with the fields by which it describes these tensors, and ready to encode without them. */
export function annotated(
  { annotate, fields, isAssignable }: BoundLayout,
  message: Message,
  tensors: ReadonlyMap<string, Tensor> | undefined,
): unknown {
  if (!annotate || !tensors?.size) return fields.encodable(message);
  let described: Message;
  try {
    described = annotate(tensors);
  } catch (thrown) {
    throw layoutError('the layout', thrown, CODE);
  }
  // Spreading is slow, because V8 gives each object that is spread and then extended a shape of its own.
  return fields.encodable(
    isAssignable(message)
      ? Object.assign({}, message, described)
      : { ...presentFields(message), ...described },
  );
}

/** The attachment, if the message can only agree with its tensors and so need not be read back for `writeDescribed`. */
export function writeListed(
  { list }: BoundLayout,
  message: Message,
  tensors: ReadonlyMap<string, Tensor> | undefined,
): IOBuf | undefined {
  if (!list) return undefined;
  if (!tensors?.size) {
    const own = (message[list.name] ?? message[list.protoName]) as ArrayLike<unknown> | null | undefined;
    return own?.length ? undefined : new IOBuf();
  }
  let size = 0;
  for (const { byteLength, lod } of tensors.values()) {
    if (lod.length > 0) return undefined;
    size += byteLength;
  }
  if (size > MAX_SIZE || tensors.size > MAX_PARTS) return undefined;
  return built(new IOBuf(), (out) => {
    for (const { elements } of tensors.values()) appendElements(out, elements);
  });
}

/** Throws unless the tensors are the ones that are described. Those with open rows set their number. */
function matchTensors(parts: Parts, tensors: ReadonlyMap<string, Tensor>): void {
  const rowsOf = (part: TensorPart | undefined, rowBytes: number): number =>
    part && rowBytes > 0 ? (tensors.get(part.spec.name)?.shape[0] ?? 0) : 0;
  const rows = rowsOf(parts.open[0], parts.rowBytes);
  const size = parts.fixedBytes + rows * parts.rowBytes;
  if (size > MAX_SIZE) throw limitError('attachment_size', size, MAX_SIZE);
  for (const [name, part] of parts.tensors) {
    if (part.open) setRows(part, part.path ? rowsOf(part, part.spec.byteLength) : rows, CODE);
    const { dtype, shape, lod } = part.spec;
    const tensor = tensors.get(name);
    if (tensor?.dtype !== dtype || !sameShape(tensor.shape, shape)) {
      const [given, wanted] = [tensor && typeText(tensor.dtype, tensor.shape), typeText(dtype, shape)];
      throw fieldError(
        'MISMATCH',
        `tensors[${show(name)}]`,
        given,
        `the message describes ${wanted}`,
        wanted,
      );
    }
    if (tensor.lod.length > 0 && JSON.stringify(tensor.lod) !== JSON.stringify(lod)) {
      const rule = 'the message does not describe it, so it would be lost';
      throw fieldError('MISMATCH', `tensors[${show(name)}].lod`, tensor.lod, rule);
    }
  }
  for (const name of tensors.keys())
    if (!parts.tensors.has(name))
      throw invalid('tensors', name, 'the message does not describe a tensor of that name');
}

/** Whether protobuf writes the field's values as the bytes that they are in memory. */
const isVerbatim = ({ handleSize, type, field }: Leaf): boolean =>
  handleSize > 0 && (field.packed || !type.array);

/** What to encode in a tensor's field: a handle, which is an index into `referred`, or else its values. */
function standIn(leaf: Leaf, tensor: Tensor, referred: Elements[]): Values {
  if (!isVerbatim(leaf)) return tensor.dtype === 'bool' ? Array.from(tensor.bytes, Boolean) : tensor.data;
  const handle = new (leaf.type.array ?? Uint8Array)(
    tensor.byteLength === 0 ? 0 : leaf.type.array ? 1 : leaf.handleSize,
  );
  if (handle.length > 0) new DataView(handle.buffer).setUint32(0, referred.push(tensor.elements) - 1, true);
  return handle;
}

/** Appends a message of our own encoding, with the elements that each handle stands for in its place. */
function splice(out: IOBuf, tree: FieldTree, bytes: Uint8Array, referred: readonly Elements[]): void {
  const reader = new ProtoReader('message', bytes);
  let copied = 0;
  while (reader.more) {
    const start = reader.position;
    const id = reader.field();
    const node = tree.get(id);
    if (
      !node ||
      reader.wireType !== DELIMITED ||
      reader.peekLength() === 0 ||
      !('inner' in node || isVerbatim(node))
    ) {
      reader.skip();
      continue;
    }
    const value = reader.view();
    const body = built(new IOBuf(), (inner) => {
      if ('inner' in node) splice(inner, node.inner, value, referred);
      else
        appendElements(
          inner,
          referred[new DataView(value.buffer, value.byteOffset).getUint32(0, true)] as Elements,
        );
    });
    appendField(out.appendCopy(bytes.subarray(copied, start)), id, body);
    copied = reader.position;
  }
  out.appendCopy(bytes.subarray(copied));
}

/** A message to send, both encoded and as its receiver will see it. That one is changed. */
export interface Outgoing {
  readonly plan: Plan;
  readonly binary: Uint8Array;
  readonly message: Message;
}

/** A message with tensors in its fields is all in the tail. Throws unless message and tensors agree. */
export function writeDescribed(
  layout: BoundLayout,
  { plan, binary, message }: Outgoing,
  tensors: ReadonlyMap<string, Tensor>,
  request: AnsweredRequest | undefined,
): Packed {
  const meter = new Meter();
  const { tree } = layout.fields;
  if (tree.size > 0) {
    const taken: Taken = new Map();
    atOnce(takeValues(tree, message, taken, meter));
    for (const { leaf } of taken.values()) {
      // Like a raw attachment, elements that the sender has put there itself go as they are.
      if (tensors.size === 0) return { message: binary, attachment: new IOBuf() };
      throw invalid('tensors', [...tensors.keys()], `they would be in ${leaf.name}, which is given too`);
    }
  }
  const parts = atOnce(new Parts(layout, CODE, meter).describe(message, request));
  matchTensors(parts, tensors);
  const tensorFor = ({ spec }: TensorPart): Tensor => tensors.get(spec.name) as Tensor;
  let referred: Elements[] | undefined;
  for (const part of parts.tensors.values()) {
    const { path } = part;
    if (path === undefined) continue;
    if (valueAt(message, path)?.length)
      throw invalid('field', pathText(path), 'two tensors are described in it');
    setValueAt(message, path, standIn(leafOf(path), tensorFor(part), (referred ??= [])));
  }
  let messageTail = 0;
  const attachment = built(new IOBuf(), (out) => {
    if (referred) splice(out, tree, encodeMessage(plan, message), referred);
    if ((messageTail = out.length) > MAX_SIZE) throw limitError("the message's size", messageTail, MAX_SIZE);
    for (const part of parts.attachment) {
      if (typeof part === 'number') out.resize(out.length + part);
      else if ('columns' in part) appendRecords(out, part, tensorFor);
      else
        appendElements(
          part.spec.lengthPrefix ? out.appendCopy(prefixOf(part.spec)) : out,
          tensorFor(part).elements,
        );
    }
  });
  return referred ? { message: NO_BYTES, attachment, messageTail } : { message: binary, attachment };
}
