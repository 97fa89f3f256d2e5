// From the path of a request to a method or a page.
import { unescape } from 'node:querystring';
import { fieldError } from '../../core/errors.js';
import type { Target } from '../../protocol/server.js';
import { match, outranks, type UrlPattern } from './restful.js';
import type { Services } from './services.js';

/** As in brpc, it gets a service's paths that name none of its other methods. */
const DEFAULT_METHOD = 'default_method';

function mapped(path: string, { named }: Services): (Target & { readonly pattern: UrlPattern }) | undefined {
  let best;
  for (const { name, urls, open, refusalJson } of named) {
    for (const pattern of urls ?? []) {
      const unresolvedPath = match(pattern, path);
      if (unresolvedPath !== undefined && (!best || outranks(pattern, best.pattern)))
        best = { name, unresolvedPath, pattern, open, refusalJson };
    }
  }
  return best;
}

/** A method's own URL comes first, then a mapping with a fixed start, a page, and a mapping that starts with `*`. */
export function routeOf(
  path: string,
  services: Services,
  pageAt: (parts: readonly string[]) => Target | undefined,
): Target {
  const parts = path.split('/').filter(Boolean);
  // A handler may well make a file's name of the unresolved path.
  if (/(^|[/\\])\.\.?($|[/\\])|\0/.test(unescape(path)))
    throw fieldError('BAD_FRAME', 'the path', path, 'it can have no "." or ".." as a part');
  const [service = '', method = ''] = parts.slice(0, 2).map((part) => unescape(part));
  const methods = services.methodsOf(service);
  const named = {
    name: { service, method },
    unresolvedPath: parts.slice(2).join('/'),
    open: methods?.get(method)?.open,
  };
  if (methods?.has(method)) return named;
  const mapping = mapped(`/${parts.join('/')}`, services);
  if (mapping && (mapping.pattern.prefix !== '/' || mapping.pattern.suffix === undefined)) return mapping;
  if (methods?.has(DEFAULT_METHOD))
    return { name: { service, method: DEFAULT_METHOD }, unresolvedPath: parts.slice(1).join('/') };
  const found = pageAt(parts) ?? mapping;
  // What a browser asks for on its own, such as /favicon.ico, is no call for a catch-all.
  return found ?? (method === '' && !methods ? (pageAt([]) as Target) : named);
}
