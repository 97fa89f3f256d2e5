// An ESLint rule: imports in src/ point down only, and form no cycle. docs/architecture.md says what each layer is for.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join, relative, resolve, sep } from 'node:path';
import { root } from './tools.js';

const SOURCE = join(root, 'src');
const LOWER = ['schema', 'files', 'core'];
/** What each folder may import besides itself. */
const LAYERS = {
  entries: ['tools', 'services', 'rpc', 'protocol', 'transport', ...LOWER],
  tools: ['entries', 'services', 'rpc', 'protocol', 'transport', ...LOWER],
  services: ['rpc', 'protocol', 'transport', ...LOWER],
  rpc: ['protocol', 'transport', ...LOWER],
  protocol: ['transport', ...LOWER],
  transport: ['core'],
  schema: ['core'],
  files: ['core'],
  browser: ['core'],
  core: [],
};

/** Each protocol and transport is a folder, which these layers reach only through the files beside it. */
const BEHIND_INTERFACES = {
  rpc: /^(protocol\/(?!stream\/)|transport\/)[^/]+\//,
  protocol: /^transport\/[^/]+\//,
};

/** These turn bytes into values, and so must work with no socket or file. */
const PURE = /^(core\/(tensor|protobuf)|schema\/payload|protocol\/baidu-std\/wire|services\/paddle\/codec)\//;
const IO_MODULE = /^(node:)?(fs|net|tls|dns|dgram|http|https|http2|child_process)(\/|$)/;

const nameOf = (path) => relative(SOURCE, path).replaceAll(sep, '/');
const targetOf = (file, specifier) => resolve(dirname(file), specifier.replace(/\.js$/, '.ts'));

const imports = new Map();
function importsOf(file) {
  if (!imports.has(file)) {
    const text = existsSync(file) ? readFileSync(file, 'utf8') : '';
    const found = text.matchAll(/(?:from |import\(?) ?'(\.[^']*)'/g);
    imports.set(
      file,
      Array.from(found, ([, specifier]) => targetOf(file, specifier)),
    );
  }
  return imports.get(file);
}

/** The files through which `from` imports `to`, types included. */
function pathBetween(from, to, seen = new Set()) {
  if (from === to) return [to];
  if (seen.has(from)) return undefined;
  seen.add(from);
  for (const next of importsOf(from)) {
    const rest = pathBetween(next, to, seen);
    if (rest) return [from, ...rest];
  }
  return undefined;
}

function objection(file, specifier) {
  const name = nameOf(file);
  const [from] = name.split('/');
  if (PURE.test(name) && IO_MODULE.test(specifier))
    return `${name} does no I/O, so it cannot import ${specifier}`;
  if (/^tensorwire(\/|$)/.test(specifier)) return 'import by relative path, so that the layer can be checked';
  if (!specifier.startsWith('.')) return undefined;
  const target = targetOf(file, specifier);
  const [to] = nameOf(target).split('/');
  if (to !== from && !LAYERS[from]?.includes(to)) return `${from} cannot import ${to}, which is not below it`;
  if (BEHIND_INTERFACES[from]?.test(nameOf(target))) return `${from} may use only the interface of ${to}`;
  const cycle = pathBetween(target, file);
  return cycle && `this import closes a cycle: ${cycle.map(nameOf).join(' > ')}`;
}

export const layers = {
  meta: { type: 'problem', schema: [] },
  create(context) {
    const [from] = nameOf(context.filename).split('/');
    const check = ({ source }) => {
      const message = typeof source?.value === 'string' && objection(context.filename, source.value);
      if (message) context.report({ node: source, message });
    };
    return {
      Program(node) {
        if (!(from in LAYERS)) context.report({ node, message: `${from} is in no layer` });
      },
      'ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration': check,
    };
  },
};
