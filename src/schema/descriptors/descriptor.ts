// The messages of protobuf's descriptor.proto, as far as we read and write them.
import type protobuf from 'protobufjs';
import { MessageType } from '../message-type.js';
import { planOf, type Message, type Plan } from '../plan.js';
import { PROTOBUFJS, readProtos, sourcesOnDisk } from '../proto-files.js';

/** Any single field may be missing from a peer's. */
export interface Named {
  readonly name?: string;
  readonly options?: Message;
}

export interface FieldDescriptor extends Named {
  readonly number?: number;
  readonly label?: string | number;
  readonly type?: string | number;
  readonly typeName?: string;
  readonly extendee?: string;
  readonly defaultValue?: string;
  readonly oneofIndex?: number;
  readonly jsonName?: string;
  readonly proto3Optional?: boolean;
}

/** An enum's includes its end, and a message's does not. */
export interface NumberRange {
  readonly start?: number;
  readonly end?: number;
}

export interface TypeDescriptor extends Named {
  readonly reservedRange: readonly NumberRange[];
  readonly reservedName: readonly string[];
  readonly visibility?: string | number;
}

export interface EnumDescriptor extends TypeDescriptor {
  readonly value: readonly (Named & { readonly number?: number })[];
}

export interface MessageDescriptor extends TypeDescriptor {
  readonly field: readonly FieldDescriptor[];
  readonly extension: readonly FieldDescriptor[];
  readonly nestedType: readonly MessageDescriptor[];
  readonly enumType: readonly EnumDescriptor[];
  readonly extensionRange: readonly NumberRange[];
  readonly oneofDecl: readonly Named[];
}

export interface MethodDescriptor extends Named {
  readonly inputType?: string;
  readonly outputType?: string;
  readonly clientStreaming?: boolean;
  readonly serverStreaming?: boolean;
}

export interface ServiceDescriptor extends Named {
  readonly method: readonly MethodDescriptor[];
}

export interface FileDescriptor extends Named {
  readonly package?: string;
  readonly dependency: readonly string[];
  /** Indexes into `dependency`. */
  readonly publicDependency: Int32Array;
  readonly weakDependency: Int32Array;
  readonly messageType: readonly MessageDescriptor[];
  readonly enumType: readonly EnumDescriptor[];
  readonly service: readonly ServiceDescriptor[];
  readonly extension: readonly FieldDescriptor[];
  readonly syntax?: string;
  readonly edition?: string | number;
}

export type OptionsKind =
  'File' | 'Message' | 'Field' | 'Oneof' | 'Enum' | 'EnumValue' | 'Service' | 'Method';

let root: protobuf.Root | undefined;

function typeNamed(name: string): protobuf.Type {
  root ??= readProtos([`${PROTOBUFJS}/google/protobuf/descriptor.proto`], sourcesOnDisk([]), false).root;
  return root.lookupType(`.google.protobuf.${name}`);
}

export const fileDescriptorType = (): MessageType<FileDescriptor, FileDescriptor> =>
  new MessageType(typeNamed('FileDescriptorProto'), undefined);

/** protobuf's own options. Custom ones do not change the wire, and are left out in both directions. */
export const optionsPlan = (kind: OptionsKind): Plan => planOf(typeNamed(`${kind}Options`));

/** The inside of a string literal, and the form in which a descriptor has a default of bytes. */
export const escaped = (bytes: Uint8Array): string =>
  Buffer.from(bytes)
    .toString('latin1')
    .replace(/[^ -~]|["'\\]/g, (char) => `\\${char.charCodeAt(0).toString(8).padStart(3, '0')}`);
