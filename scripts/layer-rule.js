// An ESLint rule: imports in src/ point down only. docs/architecture.md says what each layer is for.
import { dirname, join, relative, resolve, sep } from 'node:path';
import { root } from './tools.js';

/** Top first. Folders on one line may not import each other. */
const LAYERS = [
  ['cli'],
  ['load', 'fuzz'],
  ['capture'],
  ['paddle', 'transfer'],
  ['rpc'],
  ['transport', 'schema'],
  ['codec', 'files'],
  ['wire', 'tensor'],
  ['device'],
  ['buffer'],
  ['base'],
];

/** Layers that turn bytes into values and so must work with no socket or file. */
const PURE = ['codec', 'wire', 'tensor'];
const IO_MODULE = /^(node:)?(fs|net|tls|dns|dgram|http|https|http2|child_process)(\/|$)/;

const folderOf = (path) => relative(join(root, 'src'), path).split(sep)[0];
const depthOf = (folder) => LAYERS.findIndex((layer) => layer.includes(folder));

function objection(from, file, specifier) {
  if (PURE.includes(from) && IO_MODULE.test(specifier))
    return `${from} does no I/O, so it cannot import ${specifier}`;
  if (/^tensorwire(\/|$)/.test(specifier)) return 'import by relative path, so that the layer can be checked';
  if (!specifier.startsWith('.')) return undefined;
  const to = folderOf(resolve(dirname(file), specifier));
  return to === from || depthOf(to) > depthOf(from)
    ? undefined
    : `${from} cannot import ${to}, which is not below it`;
}

export const layers = {
  meta: { type: 'problem', schema: [] },
  create(context) {
    const from = folderOf(context.filename);
    const check = ({ source }) => {
      const message = typeof source?.value === 'string' && objection(from, context.filename, source.value);
      if (message) context.report({ node: source, message });
    };
    return {
      Program(node) {
        if (from !== 'index.ts' && depthOf(from) < 0)
          context.report({ node, message: `${from} is in no layer` });
      },
      'ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration': check,
    };
  },
};
