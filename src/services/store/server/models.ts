// The versions of every model, and the one way in which they change.
import { ignore } from '../../../core/abort.js';
import { fieldError, TensorwireError } from '../../../core/errors.js';
import type { Variable } from '../../../core/tensor/variable.js';
import { show } from '../../../core/text.js';
import { atOnce, inSlices, Meter, type Paced } from '../../../schema/payload/meter.js';
import { checkMetadata, DEFAULT_MODEL } from '../manifest.js';
import { Turns } from '../turns.js';
import { NO_COST, type Cost, type StoreBudget } from './budget.js';
import type { StoreFolder } from './folder.js';
import { Stored } from './stored.js';
import { Version, versionCost, type Summary } from './version.js';

export interface Change {
  readonly model: string;
  /** `commit` takes these references, even if it fails. */
  readonly variables: readonly Stored[];
  readonly metadata: ReadonlyMap<string, string>;
  readonly merge: boolean;
  readonly expectedVersion?: number | undefined;
  /** What the merged metadata must fit. */
  readonly maxBodySize?: number;
}

const NO_METADATA: ReadonlyMap<string, string> = new Map();
/** How many deleted models keep their own count of versions. */
const MAX_REMEMBERED = 10_000;

export class Models {
  readonly budget: StoreBudget;
  folder: StoreFolder | undefined;
  readonly #keep: number;
  /** By model, oldest first. */
  readonly #versions = new Map<string, Version[]>();
  /** Every version, with its cost and its place in a listing. */
  readonly #all = new Map<Version, { readonly serial: number; readonly cost: Cost }>();
  /** The highest numbers of models that lost their latest version. Were one used again, `expectedVersion` could be fooled. */
  readonly #highest = new Map<string, number>();
  #highestForgotten = 0;
  #lastSerial = 0;
  readonly #watchers = new Map<string, Set<() => void>>();
  readonly #turns = new Turns();

  constructor(budget: StoreBudget, keep: number) {
    this.budget = budget;
    this.#keep = keep;
  }

  latest(model: string): Version | undefined {
    return this.#versions.get(model)?.at(-1);
  }

  /** The latest if `number` is 0. */
  find(model: string, number: number): Version {
    const kept = this.#versions.get(model);
    if (kept === undefined)
      throw new TensorwireError('NOT_FOUND', `there is no model ${show(model)}`, {
        field: 'model',
        value: model,
      });
    const version = number === 0 ? kept.at(-1) : kept.find((each) => each.number === number);
    if (version) return version;
    const rule = `the versions of ${show(model)} that are kept are ${show(kept.map((each) => each.number))}`;
    throw fieldError('NOT_FOUND', 'version', number, rule);
  }

  /** The versions that were added after the one with this serial number, each with its own. */
  *after(after: number): Generator<[number, Version]> {
    for (const [version, { serial }] of this.#all) if (serial > after) yield [serial, version];
  }

  /** Runs `listener` at each change of the model. Returns what stops that. */
  watch(model: string, listener: () => void): () => void {
    const listeners = this.#watchers.get(model) ?? new Set();
    this.#watchers.set(model, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.#watchers.delete(model);
    };
  }

  checkExpected(model: string, expected: number | undefined): void {
    const latest = this.latest(model)?.number ?? 0;
    if (expected === undefined || expected === latest) return;
    const rule = latest === 0 ? `there is no model ${show(model)}` : `${show(model)} is at version ${latest}`;
    throw fieldError('MISMATCH', 'expectedVersion', expected, rule, latest);
  }

  /** The new version is saved first, and then becomes visible whole. */
  commit(change: Change, pushed = true): Promise<Summary> {
    return this.#turns.take(change.model, async () => {
      const before = this.latest(change.model)?.number;
      let version = await inSlices((meter) => this.#build(change, pushed, meter));
      const previous = this.latest(change.model);
      if (previous?.number !== before) {
        // A variable was set meanwhile, which takes no turn.
        version.release();
        version = atOnce(this.#build(change, pushed));
      }
      for (const stored of change.variables) stored.release();
      let cost: Cost | undefined;
      try {
        this.checkExpected(change.model, change.expectedVersion);
        if (version.metadata !== previous?.metadata) checkMetadata(version.metadata, change.maxBodySize);
        cost = this.#charge(version);
        if (this.folder) await this.folder.save(version, change.merge ? previous : undefined);
      } catch (thrown) {
        this.budget.release(cost);
        version.release();
        throw thrown;
      }
      const { summary } = version;
      const dropped = this.#publish(version, cost);
      // One that is left behind is found at the next start, and dropped by the push after that.
      for (const old of dropped) await this.folder?.remove(old).catch(ignore);
      return summary;
    });
  }

  /** Every version if `number` is 0. */
  delete(model: string, number: number): Promise<void> {
    return this.#turns.take(model, async () => {
      const found = this.find(model, number);
      // Oldest first, so that a crash in between does not bring an old version back as the latest.
      for (const version of number === 0 ? [...(this.#versions.get(model) ?? [])] : [found]) {
        if (this.folder) await this.folder.remove(version);
        if (version === this.latest(model)) this.#remember(version);
        this.#drop(version);
      }
      this.#notify(model);
    });
  }

  /** Sets a variable of the default model to what a peer sent. There is a promise only if it has to be saved. */
  receiveVariable(name: string, variable: Variable): Promise<unknown> | undefined {
    const replaced = this.#editable()?.variables.get(name)?.freedByRelease;
    const stored = new Stored(name, variable, this.budget, this.budget.admit(name, variable, replaced));
    if (this.folder)
      return this.commit(
        { model: DEFAULT_MODEL, variables: [stored], metadata: NO_METADATA, merge: true },
        false,
      );
    this.editVariables((version) => {
      version.set(stored);
    });
    return undefined;
  }

  /** Makes a new version of the default model at once, which takes the same time however many variables that has. */
  editVariables(edit: (version: Version) => void): void {
    if (this.folder)
      throw new TensorwireError('UNSUPPORTED', 'a store with a folder can be changed only through a client');
    const current = this.#editable();
    const change = { model: DEFAULT_MODEL, variables: [], metadata: NO_METADATA, merge: true };
    const version = current ?? atOnce(this.#build(change, false));
    edit(version);
    if (current === undefined) {
      this.#publish(version, NO_COST);
      return;
    }
    current.number = this.#nextNumber(DEFAULT_MODEL);
    current.committedAt = Date.now();
    this.#notify(DEFAULT_MODEL);
  }

  /** Adds a version that was saved earlier, after the older ones of its model. It takes it even if it throws. */
  restore(version: Version): void {
    try {
      this.#add(version, this.#charge(version));
    } catch (thrown) {
      version.release();
      throw thrown;
    }
  }

  /** Waits for the changes in progress, and frees every version. */
  async close(): Promise<void> {
    await this.#turns.idle();
    for (const version of this.#all.keys()) this.#drop(version);
    await this.folder?.close();
  }

  /** The default model's latest version, if the next would replace it anyway. Readers have references of their own. */
  #editable(): Version | undefined {
    const latest = this.latest(DEFAULT_MODEL);
    return this.folder === undefined && (this.#keep === 1 || !latest?.pushed) ? latest : undefined;
  }

  *#build(
    { model, variables, metadata, merge }: Change,
    pushed: boolean,
    meter = new Meter(),
  ): Paced<Version> {
    const base = merge ? this.latest(model) : undefined;
    const unchanged = base && [...metadata].every(([key, value]) => base.metadata.get(key) === value);
    const merged = unchanged ? base.metadata : new Map([...(base?.metadata ?? []), ...metadata]);
    const version = new Version(model, this.#nextNumber(model), merged);
    version.pushed = pushed;
    for (const list of [base?.variables.values() ?? [], variables]) {
      for (const stored of list) {
        version.set(stored.retain());
        if (meter.due(4)) yield;
      }
    }
    return version;
  }

  #charge({ model, metadata, variables }: Version): Cost {
    return this.budget.charge(versionCost(model, metadata, variables.size));
  }

  #nextNumber(model: string): number {
    const latest = this.latest(model)?.number;
    return 1 + Math.max(latest ?? 0, this.#highest.get(model) ?? (latest ? 0 : this.#highestForgotten));
  }

  #remember({ model }: Version): void {
    const highest = this.#nextNumber(model) - 1;
    this.#highest.delete(model);
    this.#highest.set(model, highest);
    for (const [oldest, number] of this.#highest) {
      if (this.#highest.size <= MAX_REMEMBERED) break;
      this.#highest.delete(oldest);
      this.#highestForgotten = Math.max(this.#highestForgotten, number);
    }
  }

  #add(version: Version, cost: Cost): Version[] {
    const kept = this.#versions.get(version.model) ?? [];
    this.#versions.set(version.model, kept);
    this.#all.set(version, { serial: ++this.#lastSerial, cost });
    kept.push(version);
    return kept;
  }

  /** Returns the versions that it has pushed out. */
  #publish(version: Version, cost: Cost): Version[] {
    const previous = this.latest(version.model);
    const kept = this.#add(version, cost);
    const replaces = previous && !previous.pushed && !version.pushed;
    const dropped = replaces ? [previous] : kept.slice(0, Math.max(0, kept.length - this.#keep));
    for (const old of dropped) this.#drop(old);
    this.#notify(version.model);
    return dropped;
  }

  #drop(version: Version): void {
    const kept = this.#versions.get(version.model) ?? [];
    kept.splice(kept.indexOf(version), 1);
    if (kept.length === 0) this.#versions.delete(version.model);
    this.budget.release(this.#all.get(version)?.cost);
    this.#all.delete(version);
    version.release();
  }

  #notify(model: string): void {
    const listeners = this.#watchers.get(model);
    if (listeners) for (const listener of listeners) listener();
  }
}
