// Sound requests, responses and streams of the Ticker service.
import { Catalog } from '../../../dist/schema/descriptors/catalog.js';
import { encode } from '../../../test/support/oracle.js';
import { Ticker } from '../../../test/support/ticker.js';
import { Matrix } from '../../../test/interop/matrix/service.js';
import { plain, pooled, small } from '../messages.js';
import { piece } from './messages.js';

const Tick = Ticker.methods.get('One').request;

/** A message and its attachment. */
function tick(tensors, message = { n: 2, text: 'é' }) {
  const packed = Tick.pack(message, { tensors });
  const attachment = packed.attachment.toBytes();
  packed.attachment.dispose();
  return [packed.message, attachment];
}

const TICKS = [tick({ a: small(), b: plain() }), tick({ a: pooled(66) }), tick({})];
const [SMALL, , BARE] = TICKS;
const JSON_TICK = '{"n":2,"tensors":[{"name":"a","dtype":"uint8","shape":[3]}],"attachment":"AQID"}';

const GRPC = 'content-type: application/grpc\ngrpc-encoding: gzip';
const PROTO = 'content-type: application/proto';
const IN_JSON = 'content-type: application/json';
const FIELDS = 'key: value\nkey-bin: AQ==\ntensorwire-fields: Key=%C3%A9';
const IDS = `log-id: 1\nx-bd-trace-id: 2\nx-request-id: r\ngrpc-timeout: 99S\ntraceparent: 00-${'1'.repeat(32)}-${'2'.repeat(16)}-01`;
const BROWSER = 'origin: http://page.localhost\nhost: localhost\nuser-agent: Mozilla/5\nsec-fetch-site: none';

const joined = (...pieces) => Buffer.concat(pieces.flat());
const streamed = (flags) => [piece({ flags: 0 }, ...SMALL), piece({ flags, compression: 2 }, ...BARE)];

/** For either direction: `start` is the first line. */
const plainBodies = (start) => [
  ...TICKS.map((each) => piece({ head: `${start}\n${PROTO}\n${FIELDS}` }, ...each)),
  piece({ head: `${start}\n${IN_JSON}` }, JSON_TICK),
  piece(
    { head: `${start}\n${IN_JSON}\ncontent-encoding: gzip\naccept-encoding: gzip`, compression: 2 },
    JSON_TICK,
  ),
  piece({ head: `${start}\n${PROTO}\ncontent-encoding: deflate`, compression: 3 }, ...SMALL),
];

const grpcBodies = (start, more) => [
  ...TICKS.map((each) => piece({ head: `${start}\n${GRPC}\n${FIELDS}`, flags: 0, ...more }, ...each)),
  piece({ head: `${start}\n${GRPC}`, flags: 1, compression: 2, ...more }, ...SMALL),
  piece({ head: `${start}\ncontent-type: application/grpc+json`, flags: 0, ...more }, JSON_TICK),
];

export const REQUESTS = [
  ...plainBodies('POST /test.Ticker/One'),
  piece({ head: `POST /v1/a%20b/x.flv?q=1\n${IDS}\n${BROWSER}\nexpect: 100-continue` }, '{}'),
  piece({ head: `POST /Ticker/Bytes\n${PROTO}` }, '', 'abc'),
  piece({ head: 'GET /Ticker/Count?message=%7B%22n%22:2%7D\nlast-event-id: en' }),
  piece({ head: `OPTIONS /Ticker/One\n${BROWSER}\naccess-control-request-headers: a` }),
  joined(
    ['/vars/*a$,b', '/protobufs/test.Tick', '/health', '/metrics'].map((path) =>
      piece({ head: `GET ${path}` }),
    ),
  ),
];

export const GRPC_REQUESTS = [
  ...grpcBodies('POST /test.Ticker/One'),
  piece({ head: `POST /test.Ticker/Count\n${GRPC}\n${IDS}`, flags: 0 }, ...SMALL),
  joined(
    ['Sum', 'Chat'].flatMap((name) => [
      piece({ head: `POST /test.Ticker/${name}\n${GRPC}` }),
      ...streamed(1),
    ]),
  ),
  piece({ head: `POST /grpc.health.v1.Health/Check\n${GRPC}`, flags: 0 }, '\n\vtest.Ticker'),
  piece(
    { head: `POST /grpc.reflection.v1.ServerReflection/ServerReflectionInfo\n${GRPC}`, flags: 0 },
    '"\vtest.Ticker',
  ),
];

export const RESPONSES = [
  ...plainBodies('200'),
  piece({ head: '503\nx-bd-error-code: 2004' }, '[E2004]busy'),
  piece({ head: `200\n${GRPC}`, flags: 0, trailers: 'grpc-status: 16' }),
];

const OK = { trailers: `grpc-status: 0\n${FIELDS}` };

export const GRPC_RESPONSES = [
  ...grpcBodies('200', OK),
  joined(piece({ head: `200\n${GRPC}`, ...OK }), streamed(1)),
  piece({ head: `200\n${GRPC}\ngrpc-status: 5\ngrpc-message: a%20%C3%A9\nx-bd-error-code: 22` }),
  piece({ head: `200\n${GRPC}`, flags: 0, trailers: 'grpc-status: 14\ngrpc-message: %' }, ...BARE),
  piece({ head: '502\ncontent-type: text/html' }, '<p>'),
];

const meta = (flags, fields) => piece({ flags }, encode('RpcMeta', fields));

export const ENVELOPES = [
  joined(streamed(2), meta(0x80, {})),
  joined(piece({ flags: 0 }, ...TICKS[1]), meta(0x80, {})),
  joined(
    meta(0x40, { user_fields: { a: 'b' } }),
    piece({ flags: 3, compression: 3 }, ...SMALL),
    meta(0x80, { response: { error_code: 22, error_text: 'no' } }),
  ),
];

/** Each service's files, one to a frame. */
export function descriptorSeeds() {
  return [Ticker, Matrix].map((service) => {
    const catalog = new Catalog([...service.methods.values()]);
    const files = [...catalog.withImports(catalog.fileDeclaring(service.name))];
    return joined(files.map((file) => piece({}, catalog.bytesOf(file))));
  });
}
