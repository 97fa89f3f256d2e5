// A module hook that gives each branch in dist/ a counter, with Jazzer.js's Babel plugin.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sabotaged } from './sabotages.js';
import { BUILD } from './setup.js';

const LIBRARY = new URL('../../dist/', import.meta.url).href;
const CACHE = join(BUILD, 'instrumented');

async function instrumented(source) {
  const { transformSync } = await import('@babel/core');
  const { esmCodeCoverage } = await import('@jazzer.js/instrumentor/dist/plugins/esmCodeCoverage.js');
  const { plugin, edgeCount } = esmCodeCoverage();
  const { code } = transformSync(source, {
    plugins: [plugin],
    retainLines: true,
    configFile: false,
    babelrc: false,
  });
  // The plugin's code counts in an array of this name.
  return `const __jazzer_cov = globalThis.takeCounters(${edgeCount()}); ${code}`;
}

export async function load(url, context, nextLoad) {
  const loaded = await nextLoad(url, context);
  if (!url.startsWith(LIBRARY)) return loaded;
  const source = sabotaged(url.slice(LIBRARY.length), String(loaded.source));
  const cached = join(CACHE, createHash('sha256').update(source).digest('hex'));
  if (!existsSync(cached)) {
    // Targets run side by side, and none may read half a file.
    const partial = `${cached}.${process.pid}`;
    const code = await instrumented(source);
    mkdirSync(CACHE, { recursive: true });
    writeFileSync(partial, code);
    renameSync(partial, cached);
  }
  return { ...loaded, source: readFileSync(cached) };
}
