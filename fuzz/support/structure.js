// Bytes as a tree of frames and protobuf fields, read with no schema and none of the library's code. Writing a tree
// works every length out afresh, so a change deep inside one still reaches the parser that it is meant for.
//
// A node is { bytes }, { field, number }, { field, wireType, children } or { magic, meta, message, attachment }.
import { header } from '../../test/support/oracle.js';

const [VARINT, DELIMITED] = [0, 2];
const FIXED_SIZES = { 1: 8, 5: 4 };
const ATTACHMENT_SIZE = 5;
const MAX_DEPTH = 6;

export function varint(number) {
  const bytes = [];
  let rest = BigInt.asUintN(64, BigInt(number));
  for (; rest > 127n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return Buffer.from([...bytes, Number(rest)]);
}

const leaf = (bytes) => [{ bytes }];

/** One leaf, if the bytes are no message. */
function readFields(bytes, depth) {
  let at = 0;
  const readVarint = () => {
    for (let [number, shift] = [0n, 0n]; at < bytes.length && shift < 70n; shift += 7n) {
      number |= BigInt(bytes[at] & 127) << shift;
      if (bytes[at++] < 128) return number;
    }
    return undefined;
  };
  const nodes = [];
  while (at < bytes.length) {
    const tag = Number(readVarint());
    const [field, wireType] = [Math.floor(tag / 8), tag % 8];
    if (!(field > 0 && field < 200) || depth > MAX_DEPTH || nodes.length > 200) return leaf(bytes);
    const number = wireType === VARINT || wireType === DELIMITED ? readVarint() : FIXED_SIZES[wireType];
    const size = wireType === VARINT ? 0 : Number(number);
    if (number === undefined || at + size > bytes.length) return leaf(bytes);
    const value = bytes.subarray(at, (at += size));
    const children = wireType === DELIMITED ? readFields(value, depth + 1) : leaf(value);
    nodes.push(wireType === VARINT ? { field, number } : { field, wireType, children });
  }
  return nodes.length > 0 ? nodes : leaf(bytes);
}

/** The frames at the start of `bytes`, and a leaf for whatever follows them. */
export function readTree(bytes, depth = 0) {
  const nodes = [];
  let rest = bytes;
  while (rest.length >= 12) {
    const [magic, bodySize, metaSize] = [
      rest.toString('latin1', 0, 4),
      rest.readUInt32BE(4),
      rest.readUInt32BE(8),
    ];
    if ((magic !== 'PRPC' && magic !== 'STRM') || metaSize > bodySize || 12 + bodySize > rest.length) break;
    const meta = readFields(rest.subarray(12, 12 + metaSize), 0);
    const payload = rest.subarray(12 + metaSize, 12 + bodySize);
    const claimed = magic === 'PRPC' ? meta.find(({ field }) => field === ATTACHMENT_SIZE)?.number : 0;
    const end = Math.max(0, payload.length - Number(claimed ?? 0));
    // A server wraps the reply that accepts a stream in a frame of that stream.
    const wraps = depth === 0 && payload.toString('latin1', 0, 4) === 'PRPC';
    const message = (wraps ? readTree : readFields)(payload.subarray(0, end), 1);
    nodes.push({ magic, meta, message, attachment: magic === 'PRPC' ? leaf(payload.subarray(end)) : [] });
    rest = rest.subarray(12 + bodySize);
  }
  return rest.length > 0 || nodes.length === 0 ? [...nodes, ...leaf(rest)] : nodes;
}

function writeFrame({ magic, meta, message, attachment }) {
  const payload = [writeTree(message), writeTree(attachment)];
  const resized = (node) => (node.field === ATTACHMENT_SIZE ? { ...node, number: payload[1].length } : node);
  const head = writeTree(magic === 'PRPC' ? meta.map(resized) : meta);
  return [header(head.length + payload[0].length + payload[1].length, head.length, magic), head, ...payload];
}

function writeNode(node) {
  if (node.bytes) return node.bytes;
  if (node.magic) return writeFrame(node);
  const tag = varint(8 * node.field + (node.wireType ?? VARINT));
  if (!node.children) return [tag, varint(node.number)];
  const value = writeTree(node.children);
  return node.wireType === DELIMITED ? [tag, varint(value.length), value] : [tag, value];
}

export const writeTree = (nodes) => Buffer.concat(nodes.flatMap(writeNode));

/** Every node, as the list that holds it and its index there. */
export function placesIn(nodes) {
  return nodes.flatMap(({ children, meta, message, attachment }, index) => [
    [nodes, index],
    ...[children, meta, message, attachment].flatMap((list) => (list ? placesIn(list) : [])),
  ]);
}

/** Changes, in place, the number in each top-level STRM frame that says which of the receiver's streams it is for. */
export function renumberStreams(nodes, change) {
  for (const { magic, meta } of nodes)
    for (const node of magic === 'STRM' ? meta : [])
      if (node.field === 1 && node.number !== undefined) node.number = change(node.number);
}
