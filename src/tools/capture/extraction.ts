import type { Variable } from '../../core/tensor/variable.js';
import { writeFolder } from '../../files/folder.js';
import { isFolderToWrite } from '../../files/formats.js';
import { writeTensors, type WriteOptions } from '../../files/tensor-file.js';
import { variableJson } from './frame-json.js';

/** The tensors of a capture. An exact repeat is kept once; another value under a taken name becomes `NAME#2`. */
export class Extraction {
  readonly variables = new Map<string, Variable>();
  /** How many got such a name. */
  renamed = 0;
  readonly #seen = new Set<string>();
  readonly #lastSuffix = new Map<string, number>();

  /** Takes the variable. */
  add(name: string, variable: Variable): void {
    const identity = JSON.stringify(variableJson(name, variable));
    if (this.#seen.has(identity)) {
      variable.dispose();
      return;
    }
    this.#seen.add(identity);
    let free = name;
    let suffix = this.#lastSuffix.get(name) ?? 1;
    while (this.variables.has(free)) free = `${name}#${++suffix}`;
    this.#lastSuffix.set(name, suffix);
    if (free !== name) this.renamed++;
    this.variables.set(free, variable);
  }

  /** To a tensor file, or to a folder if the path names one or ends with a slash. */
  save(path: string, options: WriteOptions): Promise<void> {
    return isFolderToWrite(path)
      ? writeFolder(path, this.variables)
      : writeTensors(path, this.variables, options);
  }
}
