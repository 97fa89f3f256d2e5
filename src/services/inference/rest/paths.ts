// The protocol's URLs.
import { unescape } from 'node:querystring';
import type { ModelName } from '../messages.js';

/** `*` is a model's name, which `/versions/` and a version may follow. */
export const REST_CALLS = {
  ServerLive: ['GET', '/v2/health/live'],
  ServerReady: ['GET', '/v2/health/ready'],
  ModelReady: ['GET', '/v2/models/*/ready'],
  ServerMetadata: ['GET', '/v2'],
  ModelMetadata: ['GET', '/v2/models/*'],
  ModelInfer: ['POST', '/v2/models/*/infer'],
  ModelConfig: ['GET', '/v2/models/*/config'],
  RepositoryIndex: ['POST', '/v2/repository/index'],
  // In these two it is a region's name.
  SystemSharedMemoryRegister: ['POST', '/v2/systemsharedmemory/region/*/register'],
  SystemSharedMemoryUnregister: ['POST', '/v2/systemsharedmemory/region/*/unregister'],
} as const;

export type RestCall = keyof typeof REST_CALLS;

/** What takes the place of the `*`. */
export const pathOf = ({ name = '', version }: Partial<ModelName>): string =>
  encodeURIComponent(name) + (version ? `/versions/${encodeURIComponent(version)}` : '');

/** A path of another form gives a name with a slash, which no model has. */
export function modelIn(path: string): ModelName {
  const [, name = path, version = ''] = /^([^/]+)\/versions\/([^/]+)$/.exec(path) ?? [];
  return { name: unescape(name), version: unescape(version) };
}
