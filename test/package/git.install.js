// Installs this checkout's last commit from its git URL, as a user with a compiler and no micromamba does.
import assert from 'node:assert/strict';
import { pathToFileURL } from 'node:url';
import { test } from 'uvu';
import { root } from '../../scripts/tools.js';
import { checkCommand, checkExample, emptyProject, pathWithout, succeed, whyNoAddon } from './project.js';

const project = emptyProject();
const commit = (await succeed(root, ['git', 'rev-parse', 'HEAD'])).trim();
const url = `git+${pathToFileURL(root).href.replace(/\/$/, '')}#${commit}`;
await succeed(project, ['npm', 'install', '--prefer-offline', url], { PATH: pathWithout(['micromamba']) });

test("the README's example runs", () => checkExample(project));
test('the addon that it built loads', async () => assert.equal(await whyNoAddon(project), ''));
test('npx tensorwire runs', () => checkCommand(project));

test.run();
