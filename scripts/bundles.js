// The two other forms of the library that the package carries, made from the compiled ES modules: CommonJS for Jest,
// whose require() cannot load those, and modules with no Node in them for browsers. package.json chooses among them.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { build } from 'esbuild';
import { entries, root } from './tools.js';

const DIST = join(root, 'dist');
const COMMON = { absWorkingDir: root, bundle: true, metafile: true, target: 'es2023', write: false };

/** The files of src/browser, by the imports that they take the place of. The build fails if one lacks a name. */
const STAND_INS = {
  buffer: /^node:buffer$/,
  globals: /^node:(timers|perf_hooks)$/,
  'timers-promises': /^node:timers\/promises$/,
  util: /^node:util(\/types)?$/,
  system: /^node:(fs|os|v8|zlib)$|\/(load-addon|core\/package)\.js$/,
};

/** Replaces `folder` with a build's files, and the licences of the packages that it took in. */
function save(folder, { outputFiles, metafile }) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
  for (const { path, contents } of outputFiles) writeFileSync(path, contents);
  const packages = new Set(
    Object.keys(metafile.inputs).flatMap((file) => /^node_modules\/[^/]+/.exec(file) ?? []),
  );
  const licences = [...packages].sort().map((path) => {
    const file = readdirSync(join(root, path)).find((name) => /^licen[cs]e/i.test(name));
    return `# ${basename(path)}\n\n${readFileSync(join(root, path, file), 'utf8')}`;
  });
  writeFileSync(join(folder, 'LICENSES.txt'), licences.join('\n'));
}

async function writeBrowserModules(files) {
  const outdir = join(DIST, 'browser');
  const standIn = (name) => join(outdir, `${name}.js`);
  const setup = ({ onResolve }) => {
    for (const [name, filter] of Object.entries(STAND_INS))
      onResolve({ filter }, () => ({ path: standIn(name) }));
  };
  const result = await build({
    ...COMMON,
    entryPoints: files.filter(({ browser }) => browser).map((each) => each.default),
    outdir,
    format: 'esm',
    // The entries share their classes.
    splitting: true,
    inject: [standIn('globals')],
    plugins: [{ name: 'stand-ins', setup }],
  });
  save(outdir, result);
}

/** One file has the whole library, so that the entries share their classes. Each part of it runs when first required. */
async function writeCommonJs(files) {
  const folder = join(DIST, 'commonjs');
  const { dependencies, peerDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const isModule = (name) =>
    JSON.parse(readFileSync(join(root, 'node_modules', name, 'package.json'), 'utf8')).type === 'module';
  const nameOf = (each) => basename(each.default, '.js');
  const contents = files
    .map((each) => `exports.${nameOf(each)} = () => require('${each.default}');`)
    .join('\n');
  const result = await build({
    ...COMMON,
    stdin: { contents, resolveDir: root },
    outfile: join(folder, 'library.cjs'),
    platform: 'node',
    external: [
      ...Object.keys(dependencies).filter((name) => !isModule(name)),
      ...Object.keys(peerDependencies),
    ],
    supported: { 'dynamic-import': false },
    logOverride: { 'empty-import-meta': 'silent' },
  });
  save(folder, result);
  for (const each of files) {
    // A line for each name, since `import` finds the names of a CommonJS module by reading it.
    const names = Object.keys(await import(join(root, each.default)));
    writeFileSync(
      join(folder, `${nameOf(each)}.cjs`),
      [
        `const entry = require('./library.cjs').${nameOf(each)}();`,
        "Object.defineProperty(exports, '__esModule', { value: true });",
        ...names.map((name) => `exports.${name} = entry.${name};`),
        '',
      ].join('\n'),
    );
  }
}

const files = [...entries().values()];
await writeBrowserModules(files);
await writeCommonJs(files);
