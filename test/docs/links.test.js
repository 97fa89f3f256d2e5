// test/package/tarball.install.js checks the same in an installed copy, which has fewer files.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { filesUnder, root } from '../../scripts/tools.js';
import { folderOf } from '../support/commands.js';
import { test } from '../support/harness.js';
import { brokenLinks } from './links.js';

const NOT_OURS = /^(\.git|build|dist|node_modules|prebuilds|shared)$/;

test('every link in the repository leads to a file and a heading', () => {
  const top = readdirSync(root, { withFileTypes: true }).filter(({ name }) => !NOT_OURS.test(name));
  const pages = top
    .flatMap((entry) => (entry.isDirectory() ? filesUnder([entry.name]) : [entry.name]))
    .filter((path) => path.endsWith('.md'));
  assert.ok(pages.includes('README.md') && pages.includes('test/fixtures/README.md'));
  assert.deepEqual(brokenLinks(root, pages), []);
});

test('broken links are found, and good ones and code are left alone', () => {
  const folder = folderOf({
    'outside.md': '',
    'package/a.md': [
      '# Top',
      "[1](docs/b.md#paddles---json-flag) [2](docs/b.md#twice-1) [3](#top) [4](docs) [`5`](docs/b.md 'title')",
      '[6](https://example.com/absent#absent) `list[7](absent)`',
      '```js\nlist[8](absent);\n```',
      '[9](b.md) [`10`](docs/b.md#comment) [11](#twice) [12](../outside.md)',
      '[13]: docs/c.md',
    ].join('\n'),
    'package/docs/b.md': "## Paddle's `--json` [flag](../a.md)\n## Twice\n## Twice\n```sh\n# comment\n```\n",
  });
  assert.deepEqual(brokenLinks(join(folder, 'package'), ['a.md', 'docs/b.md']), [
    'a.md: b.md: there is no such file',
    'a.md: docs/b.md#comment: there is no such heading',
    'a.md: #twice: there is no such heading',
    'a.md: ../outside.md: there is no such file',
    'a.md: docs/c.md: there is no such file',
  ]);
});

test.run();
