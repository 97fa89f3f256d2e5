// brpc's RESTful mappings, such as `/v1/queue/start => Start, /v1/queue/*/stop => Stop, *.flv => Download`.
import { checkText, invalid } from '../../core/checks.js';
import { suggestion } from '../../core/suggest.js';
import type { AnyMethod } from '../../schema/service.js';

/** What comes before its `*`, and after it. With no `*`, it has no suffix. */
export interface UrlPattern {
  readonly prefix: string;
  readonly suffix: string | undefined;
}

export const textOf = ({ prefix, suffix }: UrlPattern): string =>
  suffix === undefined ? prefix : `${prefix}*${suffix}`;

function patternOf(given: string): UrlPattern {
  const [prefix = '', suffix, ...more] = `/${given.split('/').filter(Boolean).join('/')}`.split('*');
  if (more.length === 0 && (suffix === undefined || prefix.endsWith('/')) && !/[^!-~]|[?#]/.test(given))
    return { prefix, suffix };
  throw invalid('restfulMappings', given, 'a pattern is a path with at most one *, which follows a slash');
}

/** The methods, each with the patterns that lead to it. */
export function withUrls<M extends AnyMethod & { readonly urls?: readonly UrlPattern[] }>(
  methods: readonly M[],
  mappings: unknown = '',
): M[] {
  const names = methods.map(({ name }) => name.method);
  const entries = checkText('restfulMappings', mappings)
    .split(',')
    .filter((entry) => entry.trim() !== '');
  const pairs = entries.map((entry) => {
    const [pattern = '', method = '', ...more] = entry.split('=>').map((part) => part.trim());
    if (!pattern || !method || more.length > 0)
      throw invalid('restfulMappings', entry.trim(), 'each must be PATH => METHOD');
    if (!names.includes(method))
      throw invalid('restfulMappings', method, `there is no such method; ${suggestion(method, names)}`);
    return { method, pattern: patternOf(pattern) };
  });
  return methods.map((each) => {
    const added = pairs.filter(({ method }) => method === each.name.method).map(({ pattern }) => pattern);
    return { ...each, urls: [...(each.urls ?? []), ...added] };
  });
}

export function checkDistinct(patterns: readonly UrlPattern[]): void {
  const seen = new Set<string>();
  for (const text of patterns.map(textOf)) {
    if (seen.has(text)) throw invalid('restfulMappings', text, 'it is mapped twice');
    seen.add(text);
  }
}

/** What its `*` matches, which may be nothing; or undefined. The path has single slashes, and none at its end. */
export function match({ prefix, suffix }: UrlPattern, path: string): string | undefined {
  if (suffix === undefined) return path === prefix ? '' : undefined;
  if (!`${path}/`.startsWith(prefix)) return undefined;
  // With its slash, which a suffix may share with the prefix.
  const rest = path.slice(prefix.length - 1);
  return rest.endsWith(suffix) ? rest.slice(1, rest.length - suffix.length) : undefined;
}

/** As in brpc, the longest fixed start wins, then a pattern with no `*`, and then the longer suffix. */
export function outranks(a: UrlPattern, b: UrlPattern): boolean {
  const fixed = ({ prefix }: UrlPattern): number => prefix.replace(/\/$/, '').length;
  return (fixed(a) - fixed(b) || (a.suffix?.length ?? Infinity) - (b.suffix?.length ?? Infinity)) > 0;
}
