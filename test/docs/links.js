// Checks the relative links of Markdown pages, and their #anchors as GitHub makes them from headings.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

const FENCED = /^ *```[^]*?^ *```/gm;
const CODE_SPAN = /`[^`\n]*`/g;
/** `[text](target "title")`, or the definition `[label]: target`. */
const LINK = /\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)/gm;

const proseOf = (file) => readFileSync(file, 'utf8').replace(FENCED, '');

function anchorsOf(file) {
  const anchors = new Set();
  for (const [, heading] of proseOf(file).matchAll(/^#{1,6} +(.*?) *$/gm)) {
    const slug = heading
      .replace(LINK, '')
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-');
    let anchor = slug;
    for (let count = 1; anchors.has(anchor); count++) anchor = `${slug}-${count}`;
    anchors.add(anchor);
  }
  return anchors;
}

function problemWith(link, page, folder) {
  const [path, anchor] = link.split('#').map(decodeURIComponent);
  const target = path === '' ? join(folder, page) : join(folder, dirname(page), path);
  if (relative(folder, target).startsWith('..') || !existsSync(target)) return 'there is no such file';
  if (anchor !== undefined && !(target.endsWith('.md') && anchorsOf(target).has(anchor)))
    return 'there is no such heading';
}

/** One line for each link in `pages`, which are paths within `folder`, that leads to nothing in that folder. */
export function brokenLinks(folder, pages) {
  return pages.flatMap((page) =>
    [...proseOf(join(folder, page)).replace(CODE_SPAN, 'code').matchAll(LINK)]
      .map(([, inline, defined]) => inline ?? defined)
      .filter((link) => !/^[a-z]+:/.test(link))
      .map((link) => [link, problemWith(link, page, folder)])
      .filter(([, problem]) => problem !== undefined)
      .map(([link, problem]) => `${page}: ${link}: ${problem}`),
  );
}
