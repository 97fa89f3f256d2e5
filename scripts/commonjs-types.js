// Node's require() loads our ES modules, but TypeScript's "module": "node16" does not know that. So each entry
// has a .d.cts that passes the module's own types on: a Tensor is then one type, however it was imported.
import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { entries, root } from './tools.js';

export function writeCommonJsTypes() {
  for (const { types, default: module } of entries().values()) {
    writeFileSync(
      join(root, types.require),
      `// @ts-ignore Node can require() this ES module.\nexport * from './${basename(module)}';\n`,
    );
  }
}
