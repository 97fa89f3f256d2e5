// Descriptors in .proto syntax. They may be a peer's, so each name is checked before it becomes text.
import protobuf from 'protobufjs';
import { fieldError } from '../../core/errors.js';
import { SCALARS } from '../../core/protobuf/scalars.js';
import { isAbsent } from '../absent-default.js';
import { Plan, type Message } from '../plan.js';
import {
  escaped,
  optionsPlan,
  type EnumDescriptor,
  type FieldDescriptor,
  type FileDescriptor,
  type MessageDescriptor,
  type Named,
  type NumberRange,
  type OptionsKind,
  type ServiceDescriptor,
  type TypeDescriptor,
} from './descriptor.js';

/** protobufjs drops whatever is named `__proto__`. */
const IDENTIFIER = /^(?!__proto__$)[a-z_]\w*$/i;
const VISIBILITIES = new Map<unknown, string>([
  ['VISIBILITY_LOCAL', 'local '],
  ['VISIBILITY_EXPORT', 'export '],
]);

/** Where a declaration stands. */
export interface Place {
  readonly file: FileDescriptor;
  /** The full name of the package or the message around it, with a dot before each part. */
  readonly scope: string;
}

function checked(field: string, text: string, valid: boolean, rule: string): string {
  if (valid) return text;
  throw fieldError('BAD_MESSAGE', field, text, rule);
}

function dotted(field: string, name = ''): string {
  const parts = name.replace(/^\./, '').split('.');
  const valid = parts.every((part) => IDENTIFIER.test(part));
  return checked(field, name, valid, 'it must be a name that a .proto file can have');
}

const nameOf = ({ name = '' }: Named): string =>
  checked('name', dotted('name', name), !name.includes('.'), 'it must have no dot');

/** protobufjs reads few escapes outside a default, so only what could end the literal is escaped. */
const quoted = (text: string): string =>
  `"${text.replace(/["\p{Cc}]|\\/gu, (char) => (char === '\\' ? '\\\\' : escaped(Buffer.from(char))))}"`;

const hasEdition = ({ file }: Place): boolean => file.syntax === 'editions';

const block = (head: string, lines: readonly string[]): string[] => [
  `${head} {`,
  ...lines.map((line) => `  ${line}`),
  '}',
];

function assignments(plan: Plan, options: Message | undefined, prefix = ''): string[] {
  if (options === undefined) return [];
  return plan.fields.flatMap(({ name, protoName, form, type }) => {
    const value = options[name] as Message | string | number | boolean | undefined;
    if (value === undefined || form !== 'single' || isAbsent(options, name)) return [];
    if (typeof value === 'object') return assignments(type as Plan, value, `${prefix}${protoName}.`);
    return `${prefix}${protoName} = ${type === SCALARS.string ? quoted(String(value)) : String(value)}`;
  });
}

const optionLines = (kind: OptionsKind, { options }: Named): string[] =>
  assignments(optionsPlan(kind), options).map((each) => `option ${each};`);

function inlineOptions(kind: OptionsKind, { options }: Named, more: readonly string[] = []): string {
  const all = [...more, ...assignments(optionsPlan(kind), options)];
  return all.length > 0 ? ` [${all.join(', ')}]` : '';
}

const rangeLines = (word: string, ranges: readonly NumberRange[], past: number): string[] =>
  ranges.map(({ start = 0, end = 0 }) => `${word} ${start}${end - past > start ? ` to ${end - past}` : ''};`);

const reservedLines = (type: TypeDescriptor, past: number, place: Place): string[] => [
  ...rangeLines('reserved', type.reservedRange, past),
  ...type.reservedName.map((name) => `reserved ${hasEdition(place) ? nameOf({ name }) : quoted(name)};`),
];

const headOf = (word: string, type: TypeDescriptor): string =>
  `${VISIBILITIES.get(type.visibility) ?? ''}${word} ${nameOf(type)}`;

function typeText({ type = '', typeName }: FieldDescriptor = {}): string {
  if (typeName) return dotted('type_name', typeName);
  const scalar = String(type).replace('TYPE_', '').toLowerCase();
  checked('type', String(type), Object.hasOwn(SCALARS, scalar), 'it must be a scalar, or have a type_name');
  return scalar;
}

function defaultText(type: FieldDescriptor['type'], value: string): string {
  if (type === 'TYPE_STRING') return `"${escaped(Buffer.from(value))}"`;
  const bytes = type === 'TYPE_BYTES';
  const valid = bytes ? !/[^ -~]|["\\]/.test(value.replace(/\\[ -~]/g, '')) : /^[\w.+-]+$/.test(value);
  checked('default_value', value, valid, 'it must be a literal of its type');
  return bytes ? `"${value}"` : value;
}

function labelText({ label, oneofIndex, proto3Optional }: FieldDescriptor, place: Place): string {
  if (label === 'LABEL_REPEATED') return 'repeated ';
  if (proto3Optional) return 'optional ';
  if (oneofIndex !== undefined || hasEdition(place) || place.file.syntax === 'proto3') return '';
  return label === 'LABEL_REQUIRED' ? 'required ' : 'optional ';
}

/** A map's entry and a group's message are printed as part of their field, which takes them out of `types`. */
function fieldLines(field: FieldDescriptor, types: Map<string, MessageDescriptor>, place: Place): string[] {
  const { number = 0, typeName = '', defaultValue, jsonName } = field;
  const name = nameOf(field);
  if (number < 1 || number >= 2 ** 29)
    throw fieldError('BAD_MESSAGE', `the number of ${name}`, number, `it must be from 1 to ${2 ** 29 - 1}`);
  const inner = types.get(typeName);
  if (inner && field.type === 'TYPE_GROUP' && !hasEdition(place)) {
    types.delete(typeName);
    return block(`${labelText(field, place)}group ${nameOf(inner)} = ${number}`, bodyLines(inner, place));
  }
  const more = [
    ...(defaultValue === undefined ? [] : [`default = ${defaultText(field.type, defaultValue)}`]),
    ...(jsonName && jsonName !== protobuf.util.jsonName(name) ? [`json_name = ${quoted(jsonName)}`] : []),
  ];
  const rest = `${name} = ${number}${inlineOptions('Field', field, more)};`;
  if (inner?.options?.mapEntry !== true) return [`${labelText(field, place)}${typeText(field)} ${rest}`];
  types.delete(typeName);
  const [key, value] = [1, 2].map((part) => typeText(inner.field.find((each) => each.number === part)));
  return [`map<${key ?? ''}, ${value ?? ''}> ${rest}`];
}

/** What a file or a message holds. */
function memberLines(
  {
    nestedType,
    enumType,
    field,
    oneofDecl,
    extension,
  }: Pick<MessageDescriptor, 'nestedType' | 'enumType' | 'field' | 'oneofDecl' | 'extension'>,
  place: Place,
): string[] {
  const types = new Map(nestedType.map((type) => [`${place.scope}.${nameOf(type)}`, type]));
  const groups = new Map<Named, string[]>();
  for (const each of field) {
    const owner = (each.proto3Optional ? undefined : oneofDecl[each.oneofIndex ?? -1]) ?? each;
    const lines = groups.get(owner) ?? [];
    for (const line of fieldLines(each, types, place)) lines.push(line);
    groups.set(owner, lines);
  }
  const oneofs = new Set(oneofDecl);
  const fields = [...groups].flatMap(([owner, lines]) =>
    oneofs.has(owner) ? block(`oneof ${nameOf(owner)}`, [...optionLines('Oneof', owner), ...lines]) : lines,
  );
  const extensions = extension.flatMap((each) =>
    block(`extend ${dotted('extendee', each.extendee)}`, fieldLines(each, types, place)),
  );
  return [
    ...[...types.values()].flatMap((type) => messageLines(type, place)),
    ...enumType.flatMap((type) => enumLines(type, place)),
    ...fields,
    ...extensions,
  ];
}

function bodyLines(type: MessageDescriptor, { file, scope }: Place): string[] {
  const place = { file, scope: `${scope}.${nameOf(type)}` };
  return [
    ...optionLines('Message', type),
    ...memberLines(type, place),
    ...rangeLines('extensions', type.extensionRange, 1),
    ...reservedLines(type, 1, place),
  ];
}

export const messageLines = (type: MessageDescriptor, place: Place): string[] =>
  block(headOf('message', type), bodyLines(type, place));

export const enumLines = (type: EnumDescriptor, place: Place): string[] =>
  block(headOf('enum', type), [
    ...optionLines('Enum', type),
    ...type.value.map(
      (value) => `${nameOf(value)} = ${value.number ?? 0}${inlineOptions('EnumValue', value)};`,
    ),
    ...reservedLines(type, 0, place),
  ]);

export function serviceLines(service: ServiceDescriptor): string[] {
  const methods = service.method.flatMap((method) => {
    const request = `${method.clientStreaming ? 'stream ' : ''}${dotted('input_type', method.inputType)}`;
    const response = `${method.serverStreaming ? 'stream ' : ''}${dotted('output_type', method.outputType)}`;
    const head = `rpc ${nameOf(method)}(${request}) returns (${response})`;
    const options = optionLines('Method', method);
    return options.length > 0 ? block(head, options) : `${head};`;
  });
  return block(`service ${nameOf(service)}`, [...optionLines('Service', service), ...methods]);
}

export const topOf = (file: FileDescriptor): Place => ({
  file,
  scope: file.package ? `.${file.package}` : '',
});

export function fileLines(file: FileDescriptor): string[] {
  const { syntax, edition = '', messageType: nestedType } = file;
  const place = topOf(file);
  const [open, weak] = [new Set(file.publicDependency), new Set(file.weakDependency)];
  if (syntax)
    checked('syntax', syntax, /^(proto[23]|editions)$/.test(syntax), 'it must be proto2, proto3 or editions');
  return [
    hasEdition(place)
      ? `edition = "${String(edition).replace('EDITION_', '')}";`
      : `syntax = "${syntax || 'proto2'}";`,
    ...(file.package ? [`package ${dotted('package', file.package)};`] : []),
    ...file.dependency.map(
      (name, index) =>
        `import ${open.has(index) ? 'public ' : weak.has(index) ? 'weak ' : ''}${quoted(name)};`,
    ),
    ...optionLines('File', file),
    ...memberLines({ ...file, nestedType, field: [], oneofDecl: [] }, place),
    ...file.service.flatMap(serviceLines),
  ];
}
