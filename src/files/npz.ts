// NumPy's .npz: a zip archive of .npy files, each named for its array.
import { show } from '../core/text.js';
import { denseEntry, type Contents, type ElementReader, type TensorEntry } from './entry.js';
import { fileError, within } from './errors.js';
import { pickleError } from './unsupported-formats.js';
import { inOurOrder } from './npy.js';
import { readNpyHeader, type NpyHeader } from './npy-header.js';
import type { Source } from './source.js';
import { listMembers, MemberCursor, type Member } from './zip.js';

/** What macOS adds to an archive of a folder. */
const FINDER_FILE = /^__MACOSX\/|(^|\/)\.DS_Store$/;

const inMember = <T>({ name }: Member, action: () => Promise<T>): Promise<T> =>
  within(`member ${show(name)}`, action);

function headerOf(source: Source, member: Member): Promise<NpyHeader> {
  return inMember(member, () => {
    const cursor = new MemberCursor(source, member);
    return readNpyHeader(cursor).finally(() => cursor.close());
  });
}

/** The header is read again, since the member's CRC covers it and deflated data cannot be entered midway. */
function openElements(source: Source, member: Member): ElementReader {
  const cursor = new MemberCursor(source, member);
  let header: NpyHeader | undefined;
  return {
    fill: (target) =>
      inMember(member, async () => {
        header ??= await readNpyHeader(cursor);
        await cursor.fill('the array', target);
      }),
    close: () => cursor.close(),
  };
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
    const header = await headerOf(source, member);
    const stored = denseEntry(header, () => openElements(source, member));
    entries.set(name, { name, ...inOurOrder(stored, header) });
  }
  return { entries: [...entries.values()] };
}
