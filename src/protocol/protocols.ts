// The protocols that there are. To add one, give it a folder beside the others and list it here.
import { checkChoice } from '../core/checks.js';
import { baiduStdClient } from './baidu-std/client.js';
import { baiduStdServer } from './baidu-std/server.js';
import type { ClientProtocol } from './client.js';
import { GrpcExchange } from './grpc/exchange.js';
import { sealBody } from './http/exchange.js';
import { Http1Client } from './http/http1-client.js';
import { http1Server } from './http/http1-server.js';
import { Http2Client } from './http/http2-client.js';
import { http2Server } from './http/http2-server.js';
import { PlainExchange } from './http/plain-exchange.js';
import type { ServerProtocol } from './server.js';

export { answersHealthCheck } from './http/health-check.js';

const [PROTOBUF, JSON] = [0, 1];

function overHttp(version: 1 | 2, grpc: boolean, contentType: number): ClientProtocol {
  return {
    contentType,
    multiplexes: version === 2,
    restful: !grpc,
    takesRdma: false,
    deliversTimeout: grpc,
    seal: (call, settings, signalFor) => sealBody(call, settings, !grpc, signalFor),
    newExchange: (call, method, _, settings) =>
      new (grpc ? GrpcExchange : PlainExchange)(call, method, settings),
    connect: (...args) => new (version === 1 ? Http1Client : Http2Client)(...args),
  };
}

/**
 * The protocol of a channel, under brpc's name for it. `http` is HTTP/1.1 with JSON, `h2` is HTTP/2 with protobuf, and
 * `grpc` is short for `h2:grpc`. A suffix of `json` or `proto` chooses the content type.
 */
export type Protocol =
  'baidu_std' | 'grpc' | `${'http' | 'h2'}${'' | ':json' | ':proto'}` | `h2:grpc${'' | '+json' | '+proto'}`;

const CLIENTS: Record<Protocol, ClientProtocol> = {
  baidu_std: baiduStdClient,
  http: overHttp(1, false, JSON),
  'http:json': overHttp(1, false, JSON),
  'http:proto': overHttp(1, false, PROTOBUF),
  h2: overHttp(2, false, PROTOBUF),
  'h2:json': overHttp(2, false, JSON),
  'h2:proto': overHttp(2, false, PROTOBUF),
  'h2:grpc': overHttp(2, true, PROTOBUF),
  'h2:grpc+json': overHttp(2, true, JSON),
  'h2:grpc+proto': overHttp(2, true, PROTOBUF),
  grpc: overHttp(2, true, PROTOBUF),
};

export const PROTOCOLS = Object.keys(CLIENTS) as readonly Protocol[];

export const clientProtocolOf = (name: unknown = 'baidu_std'): ClientProtocol =>
  CLIENTS[checkChoice('protocol', name, PROTOCOLS)];

/** What a TLS server offers, best first. Whichever is agreed, a connection's first bytes decide. */
export const alpnProtocols = (http: boolean): string[] =>
  http ? ['h2', 'http/1.1', 'baidu_std'] : ['baidu_std'];

/**
 * The protocol of a connection that starts with these bytes, or undefined while more of them could change that. What
 * none recognizes goes to baidu_std, whose error says what is wrong with it.
 */
export function protocolOf(start: Buffer, ended: boolean, http: boolean): ServerProtocol | undefined {
  const text = start.toString('latin1');
  const all = http ? [baiduStdServer, http1Server, http2Server] : [baiduStdServer];
  const found = all.find(({ prefixes }) => prefixes.some((prefix) => text.startsWith(prefix)));
  const open = !ended && all.some(({ prefixes }) => prefixes.some((prefix) => prefix.startsWith(text)));
  return found ?? (open ? undefined : baiduStdServer);
}
