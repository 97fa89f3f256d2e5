// Ways of naming, wrapping and faking clients and handlers that compiled against 0.1.0.
import {
  Channel,
  loadProto,
  Server,
  type CallOptions,
  type Client,
  type Handler,
  type Handlers,
  type Reply,
  type ServerCall,
  type Service,
} from 'tensorwire/rpc';
import type { Messages, Services, Types } from './ticker.mjs';

type Fields = Record<string, unknown>;
declare const reply: Reply<Messages['test.Tick']>;
declare const anyReply: Reply<Fields>;
declare const anyCall: ServerCall<Fields>;
declare const call: ServerCall<Messages['test.Tick']>;

const channel = new Channel('a:1');
const Ticker = loadProto<Types>('ticker.proto').service('test.Ticker');
const typed = channel.client(Ticker);
export const fake: Pick<Client<Services['test.Ticker']>, 'One'> = { One: async () => reply };
export const result: Awaited<ReturnType<typeof typed.One>> = reply;
const handlers: Handlers<Services['test.Ticker']> = { One: ({ message }) => ({ message }) };
export const n: number | undefined = (await handlers.One?.(call))?.message.n;

const Any: Service = loadProto('ticker.proto').service('test.Ticker');
const untyped = channel.client(Any);
export const wrapped: (message: Fields, options?: CallOptions) => Promise<Reply<Fields>> = untyped.One;
export const all: Reply<Fields>[] = await Promise.all([untyped.One({}), untyped.One({ n: 1 })]);
export const anyResult: Awaited<ReturnType<typeof untyped.One>> = anyReply;
export const anyFake: typeof untyped = { One: async () => anyReply };
export const spy: typeof untyped = { One: async (message) => ({ ...anyReply, message: { n: message.n } }) };
export let pending = untyped.One({});
pending = pending.catch(() => anyReply);
export const input: Parameters<typeof untyped.One>[0] = { n: 1 };
export const field: unknown = input.n;

type MethodsOf<S> = S extends Service<infer Methods> ? Methods : never;
const anyHandlers: Handlers<MethodsOf<Service>> = { One: async ({ message }) => ({ message }) };
export const direct: unknown = (await anyHandlers.One?.(anyCall))?.message.n;
export const handler: Handler<Fields, Fields> | undefined = anyHandlers.One;

export function serve<Methods>(service: Service<Methods>, given: Handlers<Methods>): Client<Methods> {
  new Server().addService(service, given).addService(Any, anyHandlers);
  return channel.client(service);
}
