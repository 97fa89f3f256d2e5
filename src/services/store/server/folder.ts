// A store's versions on disk: MODEL/VERSION/ is a folder as Hugging Face lays one out, with a `tensorwire.json` too.
import { link, mkdir, mkdtemp, open, readdir, readFile, rename, rm, rmdir } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { ignore } from '../../../core/abort.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import type { Device } from '../../../core/device/device.js';
import { fieldError, inContext, ioError, type TensorwireError } from '../../../core/errors.js';
import { writeAtomically } from '../../../files/atomic-write.js';
import { within } from '../../../files/errors.js';
import { escapedName, ignoresCase, refuseCaseTwins } from '../../../files/folder.js';
import { writeTensors } from '../../../files/tensor-file.js';
import type { StoreBudget } from './budget.js';
import { lockFolder, type Unlock } from './folder-lock.js';
import {
  indexOf,
  parseRecord,
  planFiles,
  recordOf,
  RECORD,
  type SavedFile,
  type VersionRecord,
} from './saved-files.js';
import { VersionLoader } from './version-loader.js';
import type { Version } from './version.js';

/** Of a folder that is being made or removed. No model's escaped name starts with a dot. */
const UNFINISHED = '.unfinished-';

async function syncFolder(path: string): Promise<void> {
  // Windows refuses to flush a folder.
  if (process.platform === 'win32') return;
  const handle = await open(path, 'r');
  await handle.sync().finally(() => handle.close());
}

const removeFolder = (path: string): Promise<void> => rm(path, { recursive: true, force: true });

/** What a client is told names no path of the server's. */
function withoutPaths(action: string, thrown: unknown): TensorwireError {
  const cause = ioError(action, thrown);
  const { code, field = 'the reason', value = code } = cause;
  return Object.assign(fieldError(code, field, value, `the server cannot ${action}`), { cause });
}

export class StoreFolder {
  readonly #dir: string;
  readonly #unlock: Unlock;
  readonly #files = new WeakMap<Version, readonly SavedFile[]>();

  private constructor(dir: string, unlock: Unlock) {
    this.#dir = dir;
    this.#unlock = unlock;
  }

  static open(dir: string): Promise<StoreFolder> {
    return within(dir, async () => {
      try {
        await mkdir(dir, { recursive: true });
        return new StoreFolder(resolve(dir), await lockFolder(dir));
      } catch (thrown) {
        throw ioError('keep a store there', thrown);
      }
    });
  }

  /** The saved versions, each model's oldest first. What is not named as a version is left alone. */
  async *load(budget: StoreBudget, device: Device): AsyncGenerator<Version> {
    const namesIn = (path: string): Promise<string[]> =>
      readdir(path).catch((thrown: unknown) => {
        if ((thrown as NodeJS.ErrnoException).code === 'ENOTDIR') return [];
        throw inContext(path, ioError('list it', thrown));
      });
    for (const name of await namesIn(this.#dir)) {
      const path = join(this.#dir, name);
      if (name.startsWith(UNFINISHED)) await removeFolder(path).catch(ignore);
      if (name.startsWith('.') || name === 'lost+found') continue;
      const numbers = (await namesIn(path)).filter((each) => /^[1-9]\d*$/.test(each)).map(Number);
      const loader = new VersionLoader(budget, device);
      for (const folder of numbers.sort((a, b) => a - b).map((number) => join(path, String(number)))) {
        const { version, files } = await loader.load(folder, await this.#recordIn(folder));
        this.#files.set(version, files);
        yield version;
      }
    }
  }

  /** The version is there whole, and synced, or not at all. Files that `base` has unchanged become hard links. */
  async save(version: Version, base: Version | undefined): Promise<void> {
    const target = this.#pathOf(version);
    const files = planFiles(version, base && this.#files.get(base));
    if (ignoresCase()) await this.#refuseTwin(escapedName(version.model));
    let made: string | undefined;
    try {
      made = await mkdtemp(join(this.#dir, UNFINISHED));
      const folder = join(made, 'version');
      await mkdir(folder);
      for (const { name, variables, metadata, linkTo } of files) {
        const path = join(folder, name);
        const tensors = variables.map((stored) => [stored.name, stored.variable] as const);
        const write = (): Promise<void> => writeTensors(path, tensors, { metadata });
        // Not every file system has hard links.
        await (base && linkTo ? link(join(this.#pathOf(base), linkTo), path).catch(write) : write());
      }
      for (const stored of version.variables.values())
        if (stored.crc32c === undefined) await stored.checksum();
      const record = `${JSON.stringify(recordOf(version, files))}\n`;
      for (const [name, json] of [...indexOf(files), [RECORD, record] as const])
        await writeAtomically(join(folder, name), [new IOBuf().appendCopy(json)]);
      await syncFolder(folder);
      if (await mkdir(dirname(target), { recursive: true })) await syncFolder(this.#dir);
      await rename(folder, target);
      await syncFolder(dirname(target)).catch(async (thrown: unknown) => {
        await rename(target, folder);
        throw thrown;
      });
      this.#files.set(version, files);
    } catch (thrown) {
      throw withoutPaths('save the version', thrown);
    } finally {
      if (made) await removeFolder(made).catch(ignore);
    }
  }

  /** It is moved aside first, so that a crash leaves no half of it. That needs no free space. */
  async remove(version: Version): Promise<void> {
    const path = this.#pathOf(version);
    const aside = join(this.#dir, `${UNFINISHED}${crypto.randomUUID()}`);
    try {
      await rename(path, aside);
      await syncFolder(dirname(path));
    } catch (thrown) {
      if ((thrown as NodeJS.ErrnoException).code !== 'ENOENT')
        throw withoutPaths('remove the version', thrown);
    }
    await removeFolder(aside).catch(ignore);
    await rmdir(dirname(path)).catch(ignore);
  }

  async close(): Promise<void> {
    await this.#unlock();
  }

  async #refuseTwin(name: string): Promise<void> {
    const present = await readdir(this.#dir).catch((thrown: unknown) =>
      Promise.reject(withoutPaths('save the version', thrown)),
    );
    refuseCaseTwins('model', [...present.filter((each) => each.toLowerCase() === name.toLowerCase()), name]);
  }

  #pathOf({ model, number }: Pick<Version, 'model' | 'number'>): string {
    return join(this.#dir, escapedName(model), String(number));
  }

  #recordIn(folder: string): Promise<VersionRecord> {
    return within(join(folder, RECORD), async () => {
      const text = await readFile(join(folder, RECORD), 'utf8').catch((thrown: unknown) =>
        Promise.reject(ioError('read it', thrown)),
      );
      const record = parseRecord(text);
      const home = this.#pathOf({ model: record.model, number: record.version });
      if (home === folder) return record;
      throw fieldError('BAD_FILE', 'model', record.model, `that version belongs in ${home}`);
    });
  }
}
