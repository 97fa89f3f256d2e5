import { checkChoice } from '../core/checks.js';

/** The encodings of a message, in the order of brpc's `content_type`. */
export const CONTENT_TYPES = ['protobuf', 'json', 'proto-json', 'proto-text'] as const;
/**
 * How a message is encoded: binary `protobuf`, brpc's `json`, or protobuf's standard `proto-json`. Only a call with no
 * schema can be `proto-text`.
 */
export type ContentType = (typeof CONTENT_TYPES)[number];

export function contentTypeOf(contentType: unknown = 'protobuf'): number {
  return CONTENT_TYPES.indexOf(checkChoice('contentType', contentType, CONTENT_TYPES));
}
