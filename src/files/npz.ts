// NumPy's .npz: a zip archive of .npy files, each named for its array.
import { show } from '../core/text.js';
import type { Contents, TensorEntry } from './entry.js';
import { fileError, within } from './errors.js';
import { pickleError } from './unsupported-formats.js';
import { readNpyElements } from './npy.js';
import { readNpyHeader } from './npy-header.js';
import type { Cursor, Source } from './source.js';
import { listMembers, MemberCursor, type Member } from './zip.js';

/** What macOS adds to an archive of a folder. */
const FINDER_FILE = /^__MACOSX\/|(^|\/)\.DS_Store$/;

function withMember<T>(source: Source, member: Member, action: (cursor: Cursor) => Promise<T>): Promise<T> {
  return within(`member ${show(member.name)}`, async () => {
    const cursor = new MemberCursor(source, member);
    try {
      return await action(cursor);
    } finally {
      await cursor.close();
    }
  });
}

export async function readNpz(source: Source): Promise<Contents> {
  const members = (await listMembers(source)).filter(({ name }) => !FINDER_FILE.test(name));
  if (members.some(({ name }) => /(^|\/)data\.pkl$/.test(name))) {
    throw pickleError('a PyTorch checkpoint, built on a Python pickle', 'torch');
  }
  const entries = new Map<string, TensorEntry>();
  for (const member of members) {
    const name = member.name.replace(/\.npy$/, '');
    if (entries.has(name))
      throw fileError(member.start, 'name', `a second array is named ${show(name)}`, name);
    const { dtype, shape, byteLength } = await withMember(source, member, readNpyHeader);
    const read: TensorEntry['read'] = () =>
      withMember(source, member, async (cursor) => readNpyElements(cursor, await readNpyHeader(cursor)));
    entries.set(name, { name, dtype, shape, byteLength, read });
  }
  return { entries: [...entries.values()] };
}
