import { checkChoice } from '../core/checks.js';

/** In the order of brpc's `content_type`. Only a raw call can be `proto-text`. */
export const CONTENT_TYPES = ['protobuf', 'json', 'proto-json', 'proto-text'] as const;
export type ContentType = (typeof CONTENT_TYPES)[number];

export function contentTypeOf(contentType: unknown = 'protobuf'): number {
  return CONTENT_TYPES.indexOf(checkChoice('contentType', contentType, CONTENT_TYPES));
}
