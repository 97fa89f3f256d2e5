// User fields as headers, which is also what gRPC calls metadata.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { checkText, invalid } from '../../core/checks.js';
import { limitError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import { headerOf, headerValue } from './headers.js';

/** Holds, as a URL's query would, the fields that cannot be headers as they are. So our own peers lose none. */
const OTHER_FIELDS = 'tensorwire-fields';
/** These leave room for a call's other headers, within what Node takes by default. */
const MAX_SIZE = 48 * 1024;
const MAX_HEADERS = 96;

const NAME = /^[a-z\d][a-z\d_.-]*$/;
const VALUE = /^[!-~]([ -~]*[!-~])?$/;
const BASE64 = /^[A-Za-z\d+/]+={0,2}$/;

/** These frame the message or belong to the connection. */
const FRAMING =
  /^(grpc-|x-bd-|proxy-|tensorwire-|(content-(length|encoding)|connection|keep-alive|te|trailer|transfer-encoding|upgrade|http2-settings|host)$)/;
/** These mean something to a browser, a proxy or the protocol, so a field that a handler echoes must never become one. */
const MEANINGFUL =
  /^(content-|accept|access-control-|sec-|cross-origin-|x-content-type-|x-accel-|x-sendfile|(authorization|cookie|set-cookie|user-agent|origin|referer|expect|date|vary|location|refresh|link|alt-svc|cache-control|pragma|priority|clear-site-data|strict-transport-security|www-authenticate|last-event-id|log-id|x-request-id)$)/;

/** Most requests have only these, which spares them the patterns. */
const USUAL = new Set([
  ':method',
  ':path',
  ':scheme',
  ':authority',
  ':status',
  'content-type',
  'te',
  'grpc-timeout',
  'grpc-accept-encoding',
  'grpc-status',
]);

const isField = (name: string): boolean =>
  !USUAL.has(name) && NAME.test(name) && !FRAMING.test(name) && !MEANINGFUL.test(name);

function checkSize(field: string, size: number): void {
  if (size > MAX_SIZE) throw limitError(`the size of ${field} as headers`, size, MAX_SIZE);
}

export function writeUserFields(
  headers: OutgoingHttpHeaders,
  fields: ReadonlyMap<string, string> | undefined,
): void {
  if (fields === undefined) return;
  const others = new URLSearchParams();
  const added: OutgoingHttpHeaders = {};
  let [size, count] = [0, 0];
  for (const [key, value] of fields) {
    const name = key.toLowerCase();
    const fits = isField(name) && (name.endsWith('-bin') ? BASE64 : VALUE).test(value) && count < MAX_HEADERS;
    // Other servers get a key with capitals too, as the header that it names.
    if (fits && (name === key || !fields.has(name))) {
      added[name] = value;
      size += name.length + value.length;
      count++;
    }
    if (!fits || name !== key) others.append(key, value);
    if (name !== key && fields.has(name)) others.set(name, fields.get(name) ?? '');
  }
  if (others.size > 0) size += (added[OTHER_FIELDS] = others.toString()).length;
  checkSize('userFields', size);
  Object.assign(headers, added);
}

/** Adds to `fields`, or gives undefined if there are none. */
export function readUserFields(
  headers: IncomingHttpHeaders,
  fields?: Map<string, string>,
): Map<string, string> | undefined {
  for (const name in headers)
    if (isField(name)) (fields ??= new Map()).set(name, headerOf(headers, name) ?? '');
  const others = headerOf(headers, OTHER_FIELDS);
  if (others === undefined) return fields;
  const pairs = [...new URLSearchParams(others)];
  for (const [key] of pairs) if (headers[key.toLowerCase()] !== undefined) fields?.delete(key.toLowerCase());
  return new Map([...(fields ?? []), ...pairs]);
}

/** For headers that a handler has set itself, which may be any that do not frame the message. */
export function writeReplyHeaders(
  headers: OutgoingHttpHeaders,
  given: ReadonlyMap<string, string> | undefined,
): void {
  if (given === undefined) return;
  // User fields may share the block.
  let size = Object.entries(headers).flat().join('').length;
  const added = Array.from(given, ([key, value]) => {
    const [name, field] = [checkText('replyHeaders', key).toLowerCase(), `replyHeaders[${show(key)}]`];
    if (!NAME.test(name) || FRAMING.test(name))
      throw invalid('replyHeaders', key, 'a handler cannot set that header');
    const text = headerValue(field, Buffer.from(checkText(field, value)), value);
    size += name.length + text.length;
    return [name, text] as const;
  });
  checkSize('replyHeaders', size);
  Object.assign(headers, Object.fromEntries(added));
}
