import type {
  EnumDescriptor,
  FieldDescriptor,
  FileDescriptor,
  MessageDescriptor,
  Named,
} from './descriptor.js';
import { enumLines, messageLines, serviceLines, topOf, type Place } from './print.js';

/** Something that has a name in a file. */
export interface Declared {
  /** With its package. */
  readonly name: string;
  readonly file: FileDescriptor;
  /** For a message, an enum or a service: it in .proto syntax. */
  readonly lines?: () => string[];
  readonly message?: MessageDescriptor;
  readonly enumType?: EnumDescriptor;
  readonly extension?: FieldDescriptor;
}

const at = ({ file, scope }: Place, { name = '' }: Named): Declared => ({
  file,
  name: `${scope}.${name}`.slice(1),
});

const inside = (place: Place, parent: Named): Place => ({ ...place, scope: `.${at(place, parent).name}` });

function* declaredIn(
  { nestedType, enumType, extension }: Pick<MessageDescriptor, 'nestedType' | 'enumType' | 'extension'>,
  place: Place,
): Generator<Declared, void, void> {
  for (const each of extension) yield { ...at(place, each), extension: each };
  for (const type of enumType) {
    yield { ...at(place, type), enumType: type, lines: () => enumLines(type, place) };
    // As in C++, an enum's values are beside it.
    for (const value of type.value) yield at(place, value);
  }
  for (const type of nestedType) {
    const lines = type.options?.mapEntry === true ? undefined : () => messageLines(type, place);
    yield { ...at(place, type), message: type, lines };
    const inner = inside(place, type);
    for (const member of [...type.field, ...type.oneofDecl]) yield at(inner, member);
    yield* declaredIn(type, inner);
  }
}

/** Everything that a file names, at any depth. */
export function* declaredBy(file: FileDescriptor): Generator<Declared, void, void> {
  const place = topOf(file);
  yield* declaredIn({ ...file, nestedType: file.messageType }, place);
  for (const service of file.service) {
    yield { ...at(place, service), lines: () => serviceLines(service) };
    for (const method of service.method) yield at(inside(place, service), method);
  }
}
