// Every decision that goes into a case is a small integer, and 0 is always the plainest. A failure is therefore shrunk by
// shrinking those integers, which can only give another case of the same name and the same verdict.

/** Gives 32 random bits a call (the sfc32 algorithm). */
function randomWords(seed: number, index: number): () => number {
  let [a, b, c, d] = [seed | 0, index | 0, (seed / 2 ** 32) ^ ((index / 2 ** 32) << 11) ^ 0x9e3779b9, 1];
  const next = (): number => {
    const sum = (a + b + d) | 0;
    d = (d + 1) | 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + sum) | 0;
    return sum >>> 0;
  };
  for (let round = 0; round < 12; round++) next();
  return next;
}

export class Choices {
  /** What has been chosen so far. `Choices.from` makes the same choices again. */
  readonly taken: number[] = [];
  readonly #next: () => number;

  private constructor(next: () => number) {
    this.#next = next;
  }

  static seeded(seed: number, index: number): Choices {
    return new Choices(randomWords(seed, index));
  }

  /** Any list of unsigned integers will do, and is followed by zeros. */
  static from(list: readonly number[]): Choices {
    let position = 0;
    return new Choices(() => list[position++] ?? 0);
  }

  /** `bound` is from 1 to 2^32. */
  below(bound: number): number {
    const choice = this.#next() % bound;
    this.taken.push(choice);
    return choice;
  }

  between(least: number, most: number): number {
    return least + this.below(most - least + 1);
  }

  oneIn(odds: number): boolean {
    return this.below(odds) === odds - 1;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)] as T;
  }

  list<T>(least: number, most: number, make: (index: number) => T): T[] {
    const items: T[] = [];
    for (let count = this.between(least, most); items.length < count;) items.push(make(items.length));
    return items;
  }

  /** Endless random words for the price of one choice; the plainest are all zero. */
  words(): () => number {
    const seed = this.below(2 ** 32);
    return seed === 0 ? () => 0 : randomWords(seed, 0);
  }

  bytes(length: number): Buffer {
    const [bytes, next] = [Buffer.allocUnsafe(length), this.words()];
    for (let at = 0; at < length; at++) bytes[at] = next();
    return bytes;
  }
}
