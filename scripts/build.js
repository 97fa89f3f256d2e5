// Usage: npm run build. In a clone it installs and builds whatever is missing or out of date. In an installed
// package, whose JavaScript is compiled already, it builds the addon for this system.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { buildAddon, checkToolchain } from './cmake.js';
import { checkNode, root } from './tools.js';

checkNode();
if (existsSync(join(root, 'src'))) {
  const { library, native, packages } = await import('./steps.js');
  if (packages.isStale() || native.isStale()) checkToolchain();
  for (const step of [packages, native, library]) step.update();
} else {
  checkToolchain();
  console.error(`Built ${buildAddon(join(root, 'build'))}`);
}
