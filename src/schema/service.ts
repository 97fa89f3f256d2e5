import { invalid } from '../core/checks.js';
import type { TensorwireError } from '../core/errors.js';
import type { MessageType } from './message-type.js';
import type { Message } from './plan.js';

/** A method's messages as they are received, and as they may be given. */
export interface MethodTypes {
  readonly request: unknown;
  readonly requestInput: unknown;
  readonly response: unknown;
  readonly responseInput: unknown;
}

export type UntypedMethods = Record<string, Record<keyof MethodTypes, Message>>;

export interface Method {
  readonly request: MessageType;
  readonly response: MessageType;
  /** Whether its `idempotency_level` says that running it twice is harmless. */
  readonly idempotent: boolean;
  /** @internal For a method declared with `stream`: what sending or receiving one of its calls throws. */
  readonly refusal?: (() => TensorwireError) | undefined;
}

declare const methodTypes: unique symbol;

/** What a channel makes a client of, and a server answers for. */
export interface Service<Methods = UntypedMethods> {
  /** With its package. */
  readonly name: string;
  readonly methods: ReadonlyMap<string, Method>;
  /** Never set: it only carries the types. */
  readonly [methodTypes]?: Methods;
}

export function checkService(service: unknown): void {
  if (!((service as Partial<Service> | undefined)?.methods instanceof Map))
    throw invalid('service', service, 'it must come from schema.service(NAME)');
}
