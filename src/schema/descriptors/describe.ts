// A loaded file as the descriptor that protoc would make of it. protobufjs's own converter knows no files, and gets
// names, maps, extensions and defaults wrong.
import protobuf from 'protobufjs';
import { SCALARS } from '../../core/protobuf/scalars.js';
import { ATTACHMENT_NAME, ATTACHMENT_NUMBER, formOf } from '../attachment-field.js';
import { declaredDefault } from '../default-literal.js';
import { fullNameOf, Plan, scalarOf, type Message } from '../plan.js';
import type { ProtoFile } from '../proto-files.js';
import { ONEOF_NAME } from '../proto-source.js';
import {
  escaped,
  optionsPlan,
  type EnumDescriptor,
  type FieldDescriptor,
  type FileDescriptor,
  type MessageDescriptor,
  type NumberRange,
  type OptionsKind,
  type ServiceDescriptor,
  type TypeDescriptor,
} from './descriptor.js';

type Declaration = protobuf.ReflectionObject;

interface Context {
  /** `proto2`, `proto3` or a year. */
  readonly edition: string;
  readonly hasLayout: (type: protobuf.Type) => boolean;
}

/** protoc also takes a built-in option by its full name. */
const IN_FULL = /^\(\.?google\.protobuf\.\w+Options\.(\w+)\)$/;

const ATTACHMENT: FieldDescriptor = {
  name: ATTACHMENT_NAME,
  number: ATTACHMENT_NUMBER,
  label: 'LABEL_OPTIONAL',
  type: 'TYPE_BYTES',
  jsonName: ATTACHMENT_NAME,
};

function knownOptions(plan: Plan, written: readonly unknown[]): Message | undefined {
  const all = written.flatMap((each) => Object.entries<unknown>(Object(each) as Message));
  const known = plan.fields.flatMap(({ name, protoName, form, type }): [string, unknown][] => {
    const values = all.filter(([key]) => key.replace(IN_FULL, '$1') === protoName).map(([, value]) => value);
    if (form !== 'single' || values.length === 0) return [];
    const value = type instanceof Plan ? knownOptions(type, values) : type.accept(values.at(-1));
    return value === undefined ? [] : [[name, value]];
  });
  return known.length > 0 ? Object.fromEntries(known) : undefined;
}

/** Only those written on it, where `options` also has the features of its file. */
const optionsOf = (
  kind: OptionsKind,
  from: { parsedOptions?: readonly unknown[] | null },
): Message | undefined => knownOptions(optionsPlan(kind), from.parsedOptions ?? []);

function defaultOf(field: protobuf.Field): string | undefined {
  const scalar = scalarOf(field);
  const value = (scalar && declaredDefault(field, scalar)) as Uint8Array | number | string | undefined;
  if (value instanceof Uint8Array) return escaped(value);
  if (typeof value !== 'number') return value?.toString();
  const short = Number(value.toPrecision(6));
  const number = scalar === SCALARS.float && Math.fround(short) === value ? short : value;
  return Object.is(value, -0) ? '-0' : String(number).replace('Infinity', 'inf').replace('NaN', 'nan');
}

function typeOf({ type, resolvedType }: Pick<protobuf.Field, 'type' | 'resolvedType'>): FieldDescriptor {
  if (!resolvedType) return { type: `TYPE_${type.toUpperCase()}` };
  const kind = resolvedType instanceof protobuf.Enum ? 'TYPE_ENUM' : 'TYPE_MESSAGE';
  return { type: kind, typeName: resolvedType.fullName };
}

/** The name that protoc gives the message of a map's entries. */
const entryNameOf = ({ protoName = '' }: protobuf.FieldBase): string =>
  `${protoName.replace(/(?:^_*|_+)(.?)/g, (_, first: string) => first.toUpperCase())}Entry`;

function describeField(field: protobuf.Field, { edition }: Context): FieldDescriptor {
  const { protoName, map, repeated, options } = field;
  // An edition says these two in features.
  const [required, group] = edition === 'proto2' ? [field.required, field.delimited] : [];
  return {
    name: protoName,
    number: field.id,
    label: map || repeated ? 'LABEL_REPEATED' : required ? 'LABEL_REQUIRED' : 'LABEL_OPTIONAL',
    ...typeOf(field),
    ...(group && { type: 'TYPE_GROUP' }),
    ...(map && { type: 'TYPE_MESSAGE', typeName: `${field.parent?.fullName ?? ''}.${entryNameOf(field)}` }),
    extendee: field.extend,
    defaultValue: defaultOf(field),
    jsonName: String(options?.json_name ?? protobuf.util.jsonName(protoName)),
    proto3Optional: options?.proto3_optional === true || undefined,
    options: optionsOf('Field', field),
  };
}

function describeEntry(map: protobuf.MapField): MessageDescriptor {
  const features = optionsOf('Field', map)?.features;
  const options = features === undefined ? undefined : { features };
  const field = [typeOf({ type: map.keyType, resolvedType: null }), typeOf(map)].map((type, index) => {
    const name = index === 0 ? 'key' : 'value';
    return { name, jsonName: name, number: index + 1, label: 'LABEL_OPTIONAL', ...type, options };
  });
  const empty = { extension: [], nestedType: [], enumType: [], extensionRange: [], oneofDecl: [] };
  return {
    name: entryNameOf(map),
    field,
    options: { mapEntry: true },
    reservedRange: [],
    reservedName: [],
    ...empty,
  };
}

/** `past` is how far beyond its last number a range ends, and `last` the last number that any may have. */
function rangesIn(all: readonly (number[] | string)[] = [], past = 0, last = Infinity): NumberRange[] {
  return all
    .filter((range) => typeof range !== 'string')
    .flatMap(([start = 0, end = 0]) => (start > last ? [] : { start, end: Math.min(end, last) + past }));
}

function describeType(type: protobuf.Type | protobuf.Enum, past?: number, last?: number): TypeDescriptor {
  const { name, visibility, reserved = [] } = type as Partial<typeof type>;
  return {
    name,
    visibility: visibility && `VISIBILITY_${visibility.toUpperCase()}`,
    reservedRange: rangesIn(reserved, past, last),
    reservedName: reserved.filter((each) => typeof each === 'string'),
  };
}

function describeEnum(type: protobuf.Enum): EnumDescriptor {
  const value = Object.entries(type.values).map(([name, number]) => {
    const options = optionsOf('EnumValue', { parsedOptions: [type.valuesOptions?.[name]] });
    return { name, number, options };
  });
  return { ...describeType(type), value, options: optionsOf('Enum', type) };
}

function lacksAttachment(type: protobuf.Type): boolean {
  const { inBinary, inJson } = formOf(type);
  return inBinary && inJson && !type.get(ATTACHMENT_NAME) && !type.isReservedName(ATTACHMENT_NAME);
}

function describeMessage(type: protobuf.Type, context: Context): MessageDescriptor {
  const fields = type.fieldsArray.filter(({ declaringField }) => !declaringField);
  const used = [...new Set(fields.flatMap(({ partOf }) => partOf ?? []))];
  // Each optional field of proto3 has a oneof of its own, and those must come last.
  const oneofs = used.toSorted((a, b) => Number(a.isProto3Optional) - Number(b.isProto3Optional));
  const oneofDecl = oneofs.map((oneof) => {
    const [first] = oneof.fieldsArray;
    const name = oneof.isProto3Optional ? first?.protoName.replace(/^_?/, '_') : oneof.name;
    const written = oneof.options?.[ONEOF_NAME] as string | undefined;
    return {
      name: written ?? (name === first?.protoName ? `X${name ?? ''}` : name),
      options: optionsOf('Oneof', oneof),
    };
  });
  const added = context.hasLayout(type) && lacksAttachment(type);
  // A range that goes "to max" gives way to the attachment.
  const last = added ? ATTACHMENT_NUMBER - 1 : ATTACHMENT_NUMBER;
  const { messageType, enumType, extension } = describeScope(type.nestedArray, context);
  const own = fields.map((field) => ({
    ...describeField(field, context),
    oneofIndex: field.partOf ? oneofs.indexOf(field.partOf) : undefined,
  }));
  const entries = fields.flatMap((field) => (field instanceof protobuf.MapField ? describeEntry(field) : []));
  return {
    ...describeType(type, 1, last),
    field: added ? [...own, ATTACHMENT] : own,
    nestedType: [...messageType, ...entries],
    enumType,
    extension,
    extensionRange: rangesIn(type.extensions, 1, last),
    oneofDecl,
    options: optionsOf('Message', type),
  };
}

function describeService(service: protobuf.Service): ServiceDescriptor {
  const method = service.methodsArray.map((each) => ({
    name: each.name,
    inputType: each.requestType,
    outputType: each.responseType,
    clientStreaming: each.requestStream,
    serverStreaming: each.responseStream,
    options: optionsOf('Method', each),
  }));
  return { name: service.name, method, options: optionsOf('Service', service) };
}

function describeScope(
  all: readonly Declaration[],
  context: Context,
): Pick<FileDescriptor, 'messageType' | 'enumType' | 'service' | 'extension'> {
  return {
    messageType: all.flatMap((each) => (each instanceof protobuf.Type ? describeMessage(each, context) : [])),
    enumType: all.flatMap((each) => (each instanceof protobuf.Enum ? describeEnum(each) : [])),
    service: all.flatMap((each) => (each instanceof protobuf.Service ? describeService(each) : [])),
    extension: all.flatMap((each) => (each instanceof protobuf.Field ? describeField(each, context) : [])),
  };
}

/** All but the names of files. Each message that has a layout gets the attachment's field, if it can have it. */
export function describeFile(
  file: ProtoFile,
  hasLayout: Context['hasLayout'],
): Omit<FileDescriptor, 'name' | 'dependency' | 'publicDependency' | 'weakDependency'> {
  const { edition } = file;
  const top = file.declarations.filter(({ parent }) => parent === (file.package ?? parent?.root));
  return {
    package: file.package && fullNameOf(file.package),
    ...describeScope(top, { edition, hasLayout }),
    options: optionsOf('File', file),
    ...(edition === 'proto3' && { syntax: edition }),
    ...(/^\d/.test(edition) && { syntax: 'editions', edition: `EDITION_${edition}` }),
  };
}
