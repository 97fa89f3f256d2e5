import { TensorwireError } from '../base/errors.js';
import { show } from '../base/text.js';
import type { IOBuf } from '../buffer/iobuf.js';
import type { Layout } from '../codec/layout.js';
import type { RequestMeta } from '../wire/meta.js';
import { RpcCode } from './codes.js';

export interface Reply {
  readonly message: Uint8Array;
  /** The server takes it. */
  readonly attachment?: IOBuf;
}

export interface Method<T = unknown> {
  readonly layout: Layout<T>;
  /** Gets only whole, valid requests, and owns their tensors. Throwing fails this call alone. */
  handle(request: T): Reply;
}

/** Methods by service and name, looked up as brpc does. */
export class Services {
  readonly #byName = new Map<string, Map<string, Method>>();

  /** The service answers to its full name and to the part after the last dot. */
  add(fullName: string, methods: Readonly<Record<string, Method>>): this {
    const byMethod = new Map(Object.entries(methods));
    this.#byName.set(fullName, byMethod).set(fullName.slice(fullName.lastIndexOf('.') + 1), byMethod);
    return this;
  }

  /** Throws an error with brpc's number for what is missing. */
  find(request: RequestMeta | undefined): Method {
    const { service = '', method = '' } = request ?? {};
    const methods = this.#byName.get(service);
    const found = methods?.get(method);
    if (found) return found;
    if (methods) {
      const text = `service ${show(service)} has no method ${show(method)}; it has ${[...methods.keys()].join(', ')}`;
      throw new TensorwireError('NOT_FOUND', text, {
        field: 'method_name',
        value: method,
        rpcCode: RpcCode.ENOMETHOD,
      });
    }
    // brpc looks a dotted name up together with its method, so it cannot tell which of the two was wrong.
    const rpcCode = service.includes('.') ? RpcCode.ENOMETHOD : RpcCode.ENOSERVICE;
    throw new TensorwireError('NOT_FOUND', `there is no service ${show(service)}`, {
      field: 'service_name',
      value: service,
      rpcCode,
    });
  }
}
