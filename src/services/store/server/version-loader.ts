import { join } from 'node:path';
import type { Device } from '../../../core/device/device.js';
import { fieldError } from '../../../core/errors.js';
import type { TensorEntry } from '../../../files/entry.js';
import { within } from '../../../files/errors.js';
import { openTensorFile } from '../../../files/tensor-file.js';
import { checkCrc } from '../checksum.js';
import type { StoreBudget } from './budget.js';
import type { SavedFile, SavedTensor, VersionRecord } from './saved-files.js';
import { Stored } from './stored.js';
import { Version } from './version.js';

/** Reads one model's saved versions. A tensor that they shared is read once, so they take the memory that they did. */
export class VersionLoader {
  readonly #budget: StoreBudget;
  readonly #device: Device;
  readonly #loaded = new Map<string, Stored>();

  constructor(budget: StoreBudget, device: Device) {
    this.#budget = budget;
    this.#device = device;
  }

  async load(folder: string, record: VersionRecord): Promise<{ version: Version; files: SavedFile[] }> {
    const byFile = new Map<string, SavedTensor[]>();
    for (const tensor of record.tensors)
      (byFile.get(tensor.file) ?? byFile.set(tensor.file, []).get(tensor.file))?.push(tensor);
    const found = new Map<string, Stored>();
    const files: SavedFile[] = [];
    try {
      for (const [name, tensors] of byFile) {
        const path = join(folder, name);
        const file = await openTensorFile(path, { device: this.#device });
        try {
          const entries = new Map(file.entries.map((entry) => [entry.name, entry]));
          for (const tensor of tensors) {
            const entry = file.format === 'safetensors' ? entries.get(tensor.name) : file.entries[0];
            if (entry === undefined || found.has(tensor.name))
              throw fieldError('BAD_FILE', 'name', tensor.name, `${path} must have it, and no other file`);
            const stored = await this.#read(tensor, entry);
            found.set(tensor.name, stored);
            const { crc32c } = tensor;
            if (crc32c !== undefined)
              await within(path, async () => {
                checkCrc(tensor.name, await stored.checksum(), crc32c);
              });
          }
        } finally {
          await file.close();
        }
        files.push({
          name,
          metadata: file.metadata,
          variables: tensors.map((tensor) => found.get(tensor.name) as Stored),
        });
      }
    } catch (thrown) {
      for (const stored of found.values()) stored.release();
      throw thrown;
    }
    const version = new Version(record.model, record.version, new Map(record.metadata));
    version.committedAt = record.committedAt;
    version.pushed = record.pushed;
    for (const { name } of record.tensors) version.set(found.get(name) as Stored);
    return { version, files };
  }

  async #read({ name, since }: SavedTensor, entry: TensorEntry): Promise<Stored> {
    const key = `${since} ${name}`;
    let stored = this.#loaded.get(key)?.retain();
    if (stored === undefined) {
      this.#budget.check({ bytes: entry.byteLength, heapBytes: 0 });
      const variable = await entry.read();
      this.#loaded.set(
        key,
        (stored = new Stored(name, variable, this.#budget, this.#budget.admit(name, variable))),
      );
    }
    stored.savedIn = since;
    return stored;
  }
}
