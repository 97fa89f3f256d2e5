import { checkFunction, checkObject, checkText } from '../core/checks.js';
import { TensorwireError } from '../core/errors.js';
import { suggestion } from '../core/suggest.js';
import { show } from '../core/text.js';
import type { MethodDescriptor } from './descriptors/descriptor.js';
import { MessageType } from './message-type.js';
import type { Layout } from './payload/layout.js';
import { TENSOR_INFO, tensorListLayout } from './payload/tensor-info.js';
import { fullNameOf, type Message } from './plan.js';
import { readProtos, type Protos } from './proto-files.js';
import { readInputs, type ProtoInput } from './proto-inputs.js';
import { builtInSource, importsAmong } from './proto-source.js';
import type { Type } from './reflection.js';
import type { Method, Origin, Service, UntypedMethods } from './service.js';

/** The form of the `Types` that the command `tensorwire types` generates for a schema. */
export interface SchemaTypes {
  /** Each message type as it is received, by its full name. */
  readonly messages: object;
  /** Each message type as it may be given for sending, by its full name. */
  readonly inputs: object;
  /** The methods of each service, by the service's full name. */
  readonly services: object;
}

/** The types of a schema that has no generated declarations, in which any name and any field is allowed. */
interface Untyped extends SchemaTypes {
  readonly messages: Record<string, Message>;
  readonly inputs: Record<string, Message>;
  readonly services: Record<string, UntypedMethods>;
}

/** The form in which the named message may be given for sending. */
type InputOf<T extends SchemaTypes, Name> = Name extends keyof T['inputs'] ? T['inputs'][Name] : never;

/** The options of `loadProto`. */
export interface LoadOptions<T extends SchemaTypes = Untyped> {
  /** The folders that are searched for imports, before the importing file's own folder and those above it. */
  readonly includeDirs?: readonly string[];
  /** Keeps field names as the schema spells them. By default they become camelCase. */
  readonly keepCase?: boolean;
  /** How messages describe their tensors, by message name. One with a `repeated tensorwire.TensorInfo` needs no entry. */
  readonly layouts?: {
    readonly [Name in keyof T['messages']]?: Layout<T['messages'][Name], InputOf<T, Name>>;
  };
}

const IDEMPOTENT_LEVELS: readonly unknown[] = ['NO_SIDE_EFFECTS', 'IDEMPOTENT'];

/** By full name, or by the part after the last dot if only one has it, not counting those that `giveWay`. */
function lookUp<V>(
  kind: string,
  all: ReadonlyMap<string, V>,
  name: unknown,
  giveWay?: ReadonlySet<string>,
): V | TensorwireError {
  const wanted = checkText(kind, name).replace(/^\./, '');
  const fitting = all.has(wanted) ? [wanted] : [...all.keys()].filter((full) => full.endsWith(`.${wanted}`));
  const preferred = fitting.filter((full) => !giveWay?.has(full));
  const [first, second] = preferred.length > 0 ? preferred : fitting;
  if (first !== undefined && second === undefined) return all.get(first) as V;
  const problem = second === undefined ? 'no' : 'more than one';
  return new TensorwireError(
    'NOT_FOUND',
    `the schema has ${problem} ${kind} ${show(wanted)}; ${suggestion(wanted, [...all.keys()])}`,
    { field: kind, value: name },
  );
}

function found<V>(result: V | TensorwireError): V {
  if (result instanceof TensorwireError) throw result;
  return result;
}

function readyMadeLayout(type: Type): Layout<Message> | undefined {
  const [list, another] = type.fieldsArray.filter(
    ({ repeated, resolvedType }) => repeated && resolvedType && fullNameOf(resolvedType) === TENSOR_INFO,
  );
  return list && !another ? tensorListLayout(list.name) : undefined;
}

/** The messages and services that `loadProto` has read. */
export class Schema<T extends SchemaTypes = Untyped> {
  /** @internal */
  readonly types: ReadonlyMap<string, Type>;
  /** @internal */
  readonly services = new Map<string, Service>();
  /** @internal */
  readonly files: Protos['files'];
  readonly #layouts = new Map<Type, Layout<Message>>();
  readonly #origin: Origin;
  /** What the built-in files declare, which a user's own names need not steer clear of. */
  readonly #builtIn: ReadonlySet<string>;

  /** @internal */
  constructor({ files, types }: Protos, layouts: Readonly<Record<string, Layout<Message>>>) {
    this.types = types;
    this.files = files;
    const builtIn = files.filter(({ source }) => source.place === 'built in');
    this.#builtIn = new Set(builtIn.flatMap(({ declarations }) => declarations.map(({ name }) => name)));
    this.#origin = { files, types, hasLayout: (type) => this.#layoutOf(type) !== undefined };
    for (const [name, layout] of Object.entries(layouts)) {
      const { describe, annotate = describe } = typeof layout === 'object' ? layout : { describe: layout };
      for (const part of [describe, annotate]) checkFunction(`layouts[${show(name)}]`, part);
      const type = found(lookUp('message', this.types, name, this.#builtIn));
      this.#layouts.set(type, layout);
      // That checks the layout's fields now, and not at the first call.
      this.#wrap(type);
    }
    for (const { kind, name, descriptor } of files.flatMap((file) => file.declarations)) {
      if (kind !== 'service') continue;
      const methods = descriptor.method.map((method) => this.#methodOf(name, method));
      this.services.set(name, { name, methods: new Map(methods.map((each) => [each.name.method, each])) });
    }
  }

  /** Returns a message type by its full name, or by a short one that is unambiguous. Otherwise it throws `NOT_FOUND`. */
  message<Name extends keyof T['messages'] & string>(
    name: Name,
  ): MessageType<T['messages'][Name], InputOf<T, Name>> {
    return this.#wrap(found(lookUp('message', this.types, name, this.#builtIn)));
  }

  /** Returns a service by its full name, or by a short one that is unambiguous. Otherwise it throws `NOT_FOUND`. */
  service<Name extends keyof T['services'] & string>(name: Name): Service<T['services'][Name]> {
    return found(lookUp('service', this.services, name)) as Service<T['services'][Name]>;
  }

  /** @internal Undefined if the schema lacks it. */
  findMethod(service: string, method: string): Method | undefined {
    const result = lookUp('service', this.services, service.toWellFormed());
    return result instanceof TensorwireError ? undefined : result.methods.get(method);
  }

  #methodOf(service: string, method: MethodDescriptor): Method {
    const typeOf = (name = ''): MessageType => this.#wrap(this.types.get(name.slice(1)) as Type);
    return {
      name: { service, method: method.name ?? '' },
      request: typeOf(method.inputType),
      response: typeOf(method.outputType),
      idempotent: IDEMPOTENT_LEVELS.includes(method.options?.idempotencyLevel),
      requestStream: method.clientStreaming === true,
      responseStream: method.serverStreaming === true,
      origin: this.#origin,
    };
  }

  #layoutOf(type: Type): Layout<Message> | undefined {
    return this.#layouts.get(type) ?? readyMadeLayout(type);
  }

  #wrap<Output, Input>(type: Type): MessageType<Output, Input> {
    return new MessageType(type, this.#layoutOf(type));
  }
}

/**
 * Reads a schema from .proto files, their text or descriptor sets. It is synchronous, so call it as the program starts.
 * For typed messages, make `T` the `Types` that the command `tensorwire types` generates.
 * @example
 * const service = loadProto('echo.proto').service('example.EchoService');
 */
export function loadProto<T extends SchemaTypes = Untyped>(
  files: ProtoInput | readonly ProtoInput[],
  options: LoadOptions<T> = {},
): Schema<T> {
  checkObject('options', options);
  const { includeDirs = [], keepCase = false, layouts = {} } = options;
  checkObject('layouts', layouts);
  const folders = [includeDirs].flat().map((folder) => checkText('includeDirs', folder));
  return new Schema(readInputs([files].flat(), folders, keepCase), layouts);
}

/** Loads files of our own `proto` folder, which need not be on disk. */
export function loadBuiltIn(
  names: readonly string[],
  { keepCase = false, layouts = {} }: LoadOptions = {},
): Schema {
  return new Schema(
    readProtos(names.flatMap(builtInSource), importsAmong([]), keepCase),
    layouts as Record<string, Layout<Message>>,
  );
}
