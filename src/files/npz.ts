// NumPy's .npz: a zip archive of .npy files, each named for its array.
import { asError, inContext, TensorwireError } from '../core/errors.js';
import { show } from '../core/text.js';
import { denseEntry, type Contents, type ElementReader, type TensorEntry } from './entry.js';
import { fileError, within } from './errors.js';
import { pickleError } from './unsupported-formats.js';
import { inOurOrder } from './npy.js';
import { isNoTensor, readNpyHeader, type NpyHeader } from './npy-header.js';
import type { Source } from './source.js';
import type { Member } from './zip-directory.js';
import { MemberCursor } from './zip.js';

/** What macOS adds to an archive of a folder. */
const FINDER_FILE = /(^|\/)(__MACOSX\/|\.DS_Store$|\._[^/]*$)/;

const inMember = <T>({ name }: Member, action: () => Promise<T>): Promise<T> =>
  within(`member ${show(name)}`, action);

const isNamedNpy = ({ name }: Member): boolean => name.endsWith('.npy');

/** The header, or why the member is no tensor. Damage is thrown. */
async function headerOf(source: Source, member: Member): Promise<NpyHeader | TensorwireError> {
  try {
    return await inMember(member, () => {
      const cursor = new MemberCursor(source, member);
      return readNpyHeader(cursor).finally(() => cursor.close());
    });
  } catch (thrown) {
    const error = asError(thrown);
    if (isNoTensor(error)) return error;
    // NumPy gives any other file in the archive as its bytes.
    if (error.field !== 'magic' || isNamedNpy(member)) throw error;
    const text = `member ${show(member.name)}: it is not a .npy file`;
    return new TensorwireError('UNSUPPORTED', text, { field: 'name', value: member.name });
  }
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
  // Few programs need yauzl, which in a bundle needs a require().
  const { listMembers } = await import('./zip-directory.js');
  const members = (await listMembers(source)).filter(({ name }) => !FINDER_FILE.test(name));
  if (!members.some(isNamedNpy) && members.some(({ name }) => /(^|\/)data\.pkl$/.test(name))) {
    throw pickleError('a PyTorch checkpoint, built on a Python pickle', 'torch');
  }
  const entries = new Map<string, TensorEntry>();
  const skipped = new Map<string, TensorwireError>();
  for (const member of members) {
    const name = member.name.replace(/\.npy$/, '');
    if (entries.has(name) || skipped.has(name))
      throw fileError(member.start, 'name', `a second array is named ${show(name)}`, name);
    const header = await headerOf(source, member);
    if (header instanceof TensorwireError) {
      skipped.set(name, header);
      continue;
    }
    const stored = denseEntry(header, () => openElements(source, member));
    entries.set(name, { name, ...inOurOrder(stored, header) });
  }
  // Whoever opens an archive that has nothing else is asking for these.
  const [first] = skipped.values();
  if (first && entries.size === 0) throw inContext('the archive has no tensor', first);
  return { entries: [...entries.values()], skipped };
}
