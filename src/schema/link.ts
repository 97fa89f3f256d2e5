// Gives each name in a schema the meaning that protoc gives it. protobufjs's own search also looks into neighbouring
// messages and packages, so every name is made absolute before it sees them.
import protobuf from 'protobufjs';
import { TensorwireError } from '../core/errors.js';
import { SCALARS } from '../core/protobuf/scalars.js';
import { UNLINKED } from './proto-source.js';

type Declaration = protobuf.ReflectionObject;

/** Whether the file that has a name declares or imports this. */
export type Sees = (declaration: Declaration) => boolean;

const isType = (found: Declaration | undefined): found is protobuf.Type | protobuf.Enum =>
  found instanceof protobuf.Type || found instanceof protobuf.Enum;

/** What a dotted name means in this scope alone. */
export function declaredIn(scope: Declaration, name: string): Declaration | undefined {
  let found: Declaration | undefined = scope;
  for (const part of name.split('.'))
    found = found instanceof protobuf.Namespace ? (found.get(part) ?? undefined) : undefined;
  return found;
}

/** The innermost scope that has a name's first part decides, even if the rest is not there. */
function search(name: string, from: Declaration, sees: Sees): Declaration | undefined {
  if (name.startsWith('.')) return declaredIn(from.root, name.slice(1));
  const [first = name] = name.split('.');
  for (let scope: Declaration | null = from; scope; scope = scope.parent) {
    const found = declaredIn(scope, first);
    const fits = isType(found) || (first !== name && found instanceof protobuf.Namespace);
    if (fits && sees(found)) return declaredIn(scope, name);
  }
  return undefined;
}

function absolute(name: string, user: Declaration, sees: Sees, enumFits: boolean): string {
  const scope = user.parent ?? user;
  // Where protoc would ask for an import, a file that was loaded some other way will do.
  const found = search(name, scope, sees) ?? search(name, scope, () => true);
  if (enumFits ? isType(found) : found instanceof protobuf.Type) return (found as Declaration).fullName;
  const field = user.fullName.slice(1);
  const kind = enumFits ? 'message or enum' : 'message';
  throw new TensorwireError('BAD_FILE', `${field} names '${name}', which is no ${kind} in its scope`, {
    field,
    value: name,
  });
}

/** A group's field is its name in lower case. Any other field of that type is an ordinary message. */
function linkGroup(type: protobuf.Type): void {
  if (Reflect.get(type, 'group') !== true) return;
  Reflect.set(type, 'group', false);
  const field = type.parent?.get(protobuf.util.lcFirst(type.name)) as protobuf.Field;
  Object.assign(field, { protoName: type.name.toLowerCase() });
  field.setOption('features.message_encoding', 'DELIMITED');
}

function linkField(field: protobuf.Field, sees: Sees): void {
  if (!Object.hasOwn(SCALARS, field.type)) field.type = absolute(field.type, field, sees, true);
}

function linkExtension(field: protobuf.Field, sees: Sees): void {
  linkField(field, sees);
  field.extend = absolute((field.extend ?? '').replace(UNLINKED, ''), field, sees, false);
  // Adding it is what attaches it.
  field.parent?.remove(field).add(field);
}

/** Links the names of one file. */
export function link(declarations: readonly Declaration[], sees: Sees): void {
  for (const type of declarations) if (type instanceof protobuf.Type) linkGroup(type);
  for (const declaration of declarations) {
    if (declaration instanceof protobuf.Field) {
      linkExtension(declaration, sees);
    } else if (declaration instanceof protobuf.Type) {
      for (const field of declaration.fieldsArray) if (!field.declaringField) linkField(field, sees);
    } else if (declaration instanceof protobuf.Service) {
      for (const method of declaration.methodsArray) {
        method.requestType = absolute(method.requestType, method, sees, false);
        method.responseType = absolute(method.responseType, method, sees, false);
      }
    }
  }
}

/** Fields such as `a_1` and `a1` have one JSON name, under which one would replace the other. */
export function separateJsonNames({ fieldsArray }: protobuf.Type): void {
  const owners = new Map<string | undefined, protobuf.Field>();
  for (const field of fieldsArray) {
    const rival = owners.get(field.jsonName);
    owners.set(field.jsonName, field);
    if (rival) for (const each of [rival, field]) Object.assign(each, { jsonName: each.protoName });
  }
}
