import { checkFunction, checkObject, invalid } from '../../core/checks.js';
import type { Device } from '../../core/device/device.js';
import { TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { suggestion } from '../../core/suggest.js';
import { show } from '../../core/text.js';
import type { RequestMeta } from '../../protocol/meta.js';
import type { Target } from '../../protocol/server.js';
import { GrpcStatus } from '../../protocol/status.js';
import type { AnyMethod, Service } from '../../schema/service.js';
import { rpcError } from '../message-options.js';
import { rawMethod } from '../raw-method.js';
import { MethodStats } from './method-stats.js';
import { checkLimit } from './options.js';
import { checkDistinct, type UrlPattern } from './restful.js';
import type { Handler, StreamHandler } from './server-call.js';

/** A method with its handler. */
export interface Route extends AnyMethod {
  /** Gets only whole, valid calls. Throwing fails that call alone. */
  readonly handle: Handler<never> | StreamHandler<never>;
  /** It is for probes, and so passes no authentication, interceptor or limit on calls. */
  readonly open?: boolean;
  /** The URLs that it has beside its own. */
  readonly urls?: readonly UrlPattern[];
  readonly refusalJson?: Target['refusalJson'];
  /** Where the tensors of its calls are placed, if not where the server places others. */
  readonly device?: Device | undefined;
}

/** A route on one server, with its limit and its counts there. */
export interface ServedMethod extends Route {
  /** `package.Service.Method`. */
  readonly fullName: string;
  readonly maxConcurrency: number;
  readonly stats: MethodStats;
}

function served(route: Route, fullName: string, maxConcurrency = Infinity): ServedMethod {
  return { ...route, fullName, maxConcurrency, stats: new MethodStats() };
}

export function checkNames(field: string, given: object, service: string, names: readonly string[]): void {
  const unknown = Object.keys(given).find((name) => !names.includes(name));
  if (unknown !== undefined)
    throw invalid(field, unknown, `${service} has no such method; ${suggestion(unknown, names)}`);
}

/** A method with no handler is answered as brpc answers one that is not implemented. */
export function routesOf(service: Service<unknown>, handlers: unknown): Route[] {
  checkObject('handlers', handlers);
  // A class instance may have members of its own, but in a plain object another name is a mistake.
  if (Object.getPrototypeOf(handlers) === Object.prototype)
    checkNames('handlers', handlers as object, service.name, [...service.methods.keys()]);
  return Array.from(service.methods, ([name, method]) => {
    const missing = (): never => {
      const error = rpcError(RpcCode.EINTERNAL, `${service.name}.${name} is not implemented`);
      throw Object.assign(error, { grpcStatus: GrpcStatus.UNIMPLEMENTED });
    };
    const handle = (Reflect.get(handlers as object, name) ?? missing) as Handler;
    checkFunction(`handlers.${name}`, handle);
    return { ...method, handle: handle.bind(handlers) };
  });
}

const shortNameOf = (fullName: string): string => fullName.slice(fullName.lastIndexOf('.') + 1);

/** Methods by service and name, looked up as brpc does. */
export class Services {
  /** Under their full names and their short ones. */
  readonly #byName = new Map<string, Map<string, ServedMethod>>();
  /** Those of every service, in the order in which they were added. */
  named: readonly ServedMethod[] = [];
  #catchAll: ServedMethod | undefined;
  /** The named method that was found last, which is likely to be asked for next. */
  #last: { service: string; method: string; found: ServedMethod } | undefined;

  readonly #builtinRoutes: (service: string) => readonly Route[] | undefined;
  readonly #builtin = new Map<string, Map<string, ServedMethod>>();

  /** `builtinRoutes` is asked for a service that has not been added, until it has one. */
  constructor(builtinRoutes: (service: string) => readonly Route[] | undefined) {
    this.#builtinRoutes = builtinRoutes;
  }

  get catchesAll(): boolean {
    return this.#catchAll !== undefined;
  }

  /** The catch-all is one method, so that a peer's names cannot add to the metrics without end. */
  get methods(): readonly ServedMethod[] {
    return this.#catchAll ? [...this.named, this.#catchAll] : this.named;
  }

  /** Adds all or none, and returns what removes them. A service answers to its full name and to the part after the last dot. */
  add(routes: readonly Route[], limits: Readonly<Record<string, unknown>> = {}): () => void {
    const services = new Set(routes.map(({ name }) => name.service));
    for (const service of services)
      if (this.#byName.has(shortNameOf(service)))
        throw invalid('service', service, `a service named ${shortNameOf(service)} has been added already`);
    checkObject('maxConcurrency', limits);
    const names = routes.map(({ name }) => name.method);
    checkNames('maxConcurrency', limits, [...services].join(', '), names);
    const added = routes.map((route) => {
      const { service, method } = route.name;
      const limit = Object.hasOwn(limits, method) ? limits[method] : Infinity;
      return served(route, `${service}.${method}`, checkLimit(`maxConcurrency.${method}`, limit));
    });
    checkDistinct([...this.named, ...added].flatMap(({ urls = [] }) => urls));
    this.#index([...this.named, ...added]);
    return () => {
      this.#index(this.named.filter((each) => !added.includes(each)));
    };
  }

  setCatchAll(handle: Handler<Uint8Array>): void {
    checkFunction('handler', handle);
    this.#catchAll = served({ ...rawMethod('', ''), handle }, 'catch_all');
  }

  #index(named: readonly ServedMethod[]): void {
    this.named = named;
    this.#last = undefined;
    this.#byName.clear();
    for (const each of named) {
      const { service, method } = each.name;
      const methods = (this.#byName.get(service) ?? new Map<string, ServedMethod>()).set(method, each);
      this.#byName.set(service, methods).set(shortNameOf(service), methods);
    }
  }

  /** By name. Undefined if there is no such service. */
  methodsOf(service: string): ReadonlyMap<string, ServedMethod> | undefined {
    const known = this.#byName.get(service) ?? this.#builtin.get(service);
    const routes = known ? undefined : this.#builtinRoutes(service);
    if (routes === undefined) return known;
    const methods = new Map(
      routes.map((route) => [route.name.method, served(route, `${service}.${route.name.method}`)]),
    );
    this.#builtin.set(service, methods);
    return methods;
  }

  isOpen(request: RequestMeta | undefined): boolean {
    return (request && this.methodsOf(request.service)?.get(request.method)?.open) ?? false;
  }

  /** Throws an error with brpc's number for what is missing. */
  find(request: RequestMeta | undefined): ServedMethod {
    const { service = '', method = '' } = request ?? {};
    if (this.#last?.service === service && this.#last.method === method) return this.#last.found;
    const methods = this.methodsOf(service);
    const found = methods?.get(method);
    if (found) return (this.#last = { service, method, found }).found;
    if (request && this.#catchAll) return this.#catchAll;
    if (methods) {
      const text = `service ${show(service)} has no method ${show(method)}; ${suggestion(method, [...methods.keys()])}`;
      throw new TensorwireError('NOT_FOUND', text, {
        field: 'method_name',
        value: method,
        rpcCode: RpcCode.ENOMETHOD,
      });
    }
    // brpc looks a dotted name up together with its method, so it cannot tell which of the two was wrong.
    const rpcCode = service.includes('.') ? RpcCode.ENOMETHOD : RpcCode.ENOSERVICE;
    const known = new Set(this.named.map(({ name }) => name.service));
    const text = `there is no service ${show(service)}; ${suggestion(service, [...known])}`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'service_name', value: service, rpcCode });
  }
}
