// Collections for what every call passes through. A Map or a Set that churns leaves a chain of outgrown tables, which
// keeps each entry alive until a full collection; that cost small calls a fifth of their time.

export interface Link<T> {
  readonly value: T;
  previous: Link<T> | undefined;
  next: Link<T> | undefined;
}

/** In order of insertion. */
export class LinkedList<T> {
  size = 0;
  #first: Link<T> | undefined;
  #last: Link<T> | undefined;

  get first(): T | undefined {
    return this.#first?.value;
  }

  /** Pass the result to `remove`, once. */
  push(value: T): Link<T> {
    const link = { value, previous: this.#last, next: undefined };
    if (this.#last) this.#last.next = link;
    else this.#first = link;
    this.size++;
    return (this.#last = link);
  }

  remove(link: Link<T>): void {
    const { previous, next } = link;
    if (previous) previous.next = next;
    else this.#first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    link.previous = link.next = undefined;
    this.size--;
  }

  shift(): T | undefined {
    const link = this.#first;
    if (link) this.remove(link);
    return link?.value;
  }

  /** A copy, so that the list can change while that is walked. */
  values(): T[] {
    const values: T[] = [];
    for (let link = this.#first; link; link = link.next) values.push(link.value);
    return values;
  }
}

/** Things by an id that counts up. Most sit in a ring at their id's low bits; one that is lapped moves to a Map. */
export class IdTable<T extends { readonly id: number }> {
  size = 0;
  #ring: (T | undefined)[] = [undefined];
  readonly #lapped = new Map<number, T>();

  get(id: number): T | undefined {
    const found = this.#ring[id & (this.#ring.length - 1)];
    return found?.id === id ? found : this.#lapped.get(id);
  }

  add(value: T): void {
    if (4 * ++this.size > this.#ring.length) {
      const old = this.#ring;
      this.#ring = Array.from({ length: 4 * old.length }, () => undefined);
      for (const each of old) if (each) this.#place(each);
    }
    this.#place(value);
  }

  /** False if it was not there. */
  delete(id: number): boolean {
    const at = id & (this.#ring.length - 1);
    if (this.#ring[at]?.id === id) this.#ring[at] = undefined;
    else if (!this.#lapped.delete(id)) return false;
    this.size--;
    return true;
  }

  /** A copy, in the order of their ids. */
  values(): T[] {
    return [...this.#lapped.values(), ...this.#ring.filter((value) => value !== undefined)].sort(
      (a, b) => a.id - b.id,
    );
  }

  #place(value: T): void {
    const at = value.id & (this.#ring.length - 1);
    const earlier = this.#ring[at];
    if (earlier) this.#lapped.set(earlier.id, earlier);
    this.#ring[at] = value;
  }
}
