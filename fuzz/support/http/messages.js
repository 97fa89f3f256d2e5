// An input as requests or responses of HTTP. It is laid out as frames of baidu_std, only so that the mutations which know
// frames and protobuf reach its parts. Each frame is one message, and its meta says how that is sent.
import { deflateSync, gzipSync } from 'node:zlib';
import { envelope } from '../../../test/support/http.js';
import { readTree, varint, writeTree } from '../structure.js';

/** The fields of a meta. A `head` starts a request or a response; `flags` asks for an envelope, whose size is off by `error`. */
const FIELDS = { head: 1, flags: 2, compression: 3, error: 4, trailers: 6 };
const ATTACHMENT_SIZE = 5;
const ATTACHMENT_TAG = varint(8 * 536870911 + 2);
const COMPRESSORS = [undefined, undefined, gzipSync, deflateSync];
const MAX_PARTS = 6;
/** Given another name, Node's client destroys its session and leaves the request open. */
const HEADER = /^([\w!#$%&'*+.^`|~-]+): (.*)$/s;
/** These are for Node to get right. */
const FRAMING = /^(content-length|transfer-encoding|connection)$/;

const leaf = (bytes) => [{ bytes: Buffer.from(bytes) }];

/** One frame of a seed. A head is a first line and then headers, and trailers are headers alone. */
export function piece(meta, message = '', attachment = '') {
  const fields = Object.entries(meta).map(([name, value]) =>
    typeof value === 'string'
      ? { field: FIELDS[name], wireType: 2, children: leaf(value) }
      : { field: FIELDS[name], number: value },
  );
  fields.push({ field: ATTACHMENT_SIZE, number: 0 });
  return writeTree([{ magic: 'PRPC', meta: fields, message: leaf(message), attachment: leaf(attachment) }]);
}

const fieldOf = (meta, name) => meta?.find(({ field }) => field === FIELDS[name]);
const numberOf = (meta, name) => Number(BigInt.asIntN(33, fieldOf(meta, name)?.number ?? 0n));

function linesOf(meta, name) {
  const children = fieldOf(meta, name)?.children;
  return children && writeTree(children).toString('latin1').split('\n');
}

function headersOf(lines) {
  const pairs = lines.map((line) => HEADER.exec(line)).filter(Boolean);
  const headers = pairs.map(([, name, value]) => [name.toLowerCase(), value]);
  return Object.fromEntries(headers.filter(([name]) => !FRAMING.test(name)));
}

function bytesOf({ bytes, meta, message, attachment }) {
  if (bytes) return bytes;
  const attached = writeTree(attachment);
  const field = attached.length > 0 ? [ATTACHMENT_TAG, varint(attached.length), attached] : [];
  const plain = Buffer.concat([writeTree(message), ...field]);
  const body = COMPRESSORS[numberOf(meta, 'compression')]?.(plain) ?? plain;
  if (!fieldOf(meta, 'flags')) return body;
  return envelope(body, numberOf(meta, 'flags') & 255, (body.length + numberOf(meta, 'error')) >>> 0);
}

/** The bytes of each message. */
export const messagesOf = (input) => readTree(input).map(bytesOf);

/** Each request or response, as the words of its first line, its headers, its body and any trailers. */
export function partsOf(input) {
  const parts = [];
  for (const node of readTree(input)) {
    const [head, trailers] = [linesOf(node.meta, 'head'), linesOf(node.meta, 'trailers')];
    if (head) parts.push({ words: head[0].split(' '), headers: headersOf(head.slice(1)), body: Buffer.of() });
    const part = parts.at(-1);
    if (part) part.body = Buffer.concat([part.body, bytesOf(node)]);
    if (part && trailers) part.trailers = headersOf(trailers);
  }
  return parts.slice(0, MAX_PARTS);
}
