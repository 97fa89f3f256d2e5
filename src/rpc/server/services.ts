import { asBytes } from '../../core/buffer/bytes.js';
import { checkFunction, checkObject, invalid } from '../../core/checks.js';
import { fieldError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { suggestion } from '../../core/suggest.js';
import { show } from '../../core/text.js';
import type { RequestMeta } from '../../protocol/meta.js';
import { CONTENT_TYPES } from '../../schema/content-type.js';
import { tensorMap } from '../../schema/payload/layout.js';
import {
  rawReader,
  sharedAttachment,
  type Packed,
  type Payload,
  type ReaderFor,
} from '../../schema/payload/raw.js';
import type { Service } from '../../schema/service.js';
import { rpcError } from '../message-options.js';
import { MethodStats } from './method-stats.js';
import type { Handler, ServerReply } from './server-call.js';

/** A reply's bytes. The server takes the attachment. */
export type Answer = Pick<Packed, 'message'> & Partial<Packed>;

/** How a method's calls are read, handled and answered. */
export interface Implementation<Read = unknown> {
  readonly reader: ReaderFor<Read>;
  payloadOf(read: Read): Partial<Payload<unknown>>;
  /** Gets only whole, valid calls. Throwing fails that call alone. */
  readonly handle: Handler<never>;
  pack(reply: ServerReply, contentType: number): Answer;
}

export interface Method extends Implementation {
  /** `package.Service.Method`. */
  readonly name: string;
  readonly maxConcurrency: number;
  readonly stats: MethodStats;
}

const itself = (payload: Payload<unknown>): Payload<unknown> => payload;

export function rawImplementation(handle: Handler<Uint8Array>): Implementation {
  checkFunction('handler', handle);
  return {
    handle,
    reader(contentType) {
      if (contentType in CONTENT_TYPES) return rawReader;
      throw fieldError('UNSUPPORTED', 'content_type', contentType, 'it must be from 0 to 3', 3);
    },
    payloadOf: itself,
    pack({ message, attachment, tensors }) {
      if (tensors && tensorMap('tensors', tensors).size > 0) {
        throw invalid('tensors', tensors, 'a raw reply has no layout to describe them');
      }
      return { message: asBytes('message', message), attachment: attachment && sharedAttachment(attachment) };
    },
  };
}

/** A method with no handler is answered as brpc answers one that is not implemented. */
export function typedImplementations(
  service: Service<unknown>,
  handlers: object,
): Map<string, Implementation> {
  checkObject('handlers', handlers);
  const names = [...service.methods.keys()];
  // A class instance may have members of its own, but in a plain object another name is a mistake.
  const stranger =
    Object.getPrototypeOf(handlers) === Object.prototype
      ? Object.keys(handlers).find((name) => !names.includes(name))
      : undefined;
  if (stranger !== undefined)
    throw invalid('handlers', stranger, `${service.name} has no such method; ${suggestion(stranger, names)}`);
  const entries = Array.from(service.methods, ([name, { request, response }]): [string, Implementation] => {
    const missing = (): never => {
      throw rpcError(RpcCode.EINTERNAL, `${service.name}.${name} is not implemented`);
    };
    const handle = (Reflect.get(handlers, name) ?? missing) as Handler;
    checkFunction(`handlers.${name}`, handle);
    return [
      name,
      {
        reader: request.reader,
        payloadOf: itself,
        handle: handle.bind(handlers),
        pack: (reply, contentType) => response.packShared(reply.message, reply, contentType),
      },
    ];
  });
  return new Map(entries);
}

/** Methods by service and name, looked up as brpc does. */
export class Services {
  /** Under their full names and their short ones. */
  readonly #byName = new Map<string, ReadonlyMap<string, Method>>();
  readonly #fullNames: string[] = [];
  #catchAll: Method | undefined;
  /** The named method that was found last, which is likely to be asked for next. */
  #last: { service: string; method: string; found: Method } | undefined;

  /** The catch-all is one method, so that a peer's names cannot add to the metrics without end. */
  get methods(): Method[] {
    return [
      ...this.#fullNames.flatMap((name) => [...(this.#byName.get(name)?.values() ?? [])]),
      ...(this.#catchAll ? [this.#catchAll] : []),
    ];
  }

  /** The service answers to its full name and to the part after the last dot. */
  add(
    fullName: string,
    implementations: ReadonlyMap<string, Implementation>,
    limits: ReadonlyMap<string, number> = new Map(),
  ): void {
    const shortName = fullName.slice(fullName.lastIndexOf('.') + 1);
    if (this.#byName.has(shortName))
      throw invalid('service', fullName, `a service named ${shortName} has been added already`);
    const methods = new Map<string, Method>();
    for (const [name, implementation] of implementations) {
      methods.set(name, {
        ...implementation,
        name: `${fullName}.${name}`,
        maxConcurrency: limits.get(name) ?? Infinity,
        stats: new MethodStats(),
      });
    }
    this.#byName.set(fullName, methods).set(shortName, methods);
    this.#fullNames.push(fullName);
  }

  setCatchAll(implementation: Implementation): void {
    this.#catchAll = {
      ...implementation,
      name: 'catch_all',
      maxConcurrency: Infinity,
      stats: new MethodStats(),
    };
  }

  /** Throws an error with brpc's number for what is missing. */
  find(request: RequestMeta | undefined): Method {
    const { service = '', method = '' } = request ?? {};
    if (this.#last?.service === service && this.#last.method === method) return this.#last.found;
    const methods = this.#byName.get(service);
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
    const text = `there is no service ${show(service)}; ${suggestion(service, this.#fullNames)}`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'service_name', value: service, rpcCode });
  }
}
