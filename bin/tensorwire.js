#!/usr/bin/env node
import { existsSync } from 'node:fs';

const entry = new URL('../dist/tools/cli/main.js', import.meta.url);

if (existsSync(entry)) {
  const { main } = await import(entry.href);
  process.exitCode = await main(process.argv.slice(2));
} else {
  // A fresh clone, or an install from git whose scripts were blocked.
  console.error(
    'tensorwire: this copy is not built; in a clone, run "npm run build", or "npm pack" for a tarball that needs no scripts',
  );
  process.exitCode = 1;
}
