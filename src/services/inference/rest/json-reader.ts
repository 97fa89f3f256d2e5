// Walks JSON a token at a time, so that it can pause, and counts what it keeps.
import { fieldError, limitError, type TensorwireError } from '../../../core/errors.js';
import { JsonTokens, type Token } from '../../../schema/json-tokens.js';
import { exact } from '../../../schema/payload/layout.js';
import { HEAP_COST, type Meter, type Paced } from '../../../schema/payload/meter.js';
import type { Parameter } from '../messages.js';

const WORDS: Partial<Record<Token, string>> = {
  '{': 'an object',
  '[': 'an array',
  string: 'a string',
  number: 'a number',
};

/** An integer stays exact, as a bigint if it has to. */
export const numberIn = (text: string): number | bigint =>
  text.length > 15 && /^-?\d{1,20}$/.test(text) ? (exact(BigInt(text)) as number | bigint) : Number(text);

/** Each method starts at the first token of its value, and ends at the last. */
export class JsonReader extends JsonTokens {
  readonly meter: Meter;

  constructor(bytes: Uint8Array, meter: Meter) {
    super(bytes, meter);
    this.meter = meter;
  }

  *advance(): Paced<Token> {
    while (!this.next()) yield;
    return this.token;
  }

  unexpected(field: string, wanted: string): TensorwireError {
    const found = this.token === 'number' ? numberIn(this.number) : (WORDS[this.token] ?? this.token);
    return fieldError('BAD_MESSAGE', field, found, `it must be ${wanted}`);
  }

  /** `read` gives undefined for a member that it does not know. That is passed over, as is one that is null. */
  *object(field: string, read: (key: string) => Paced<unknown> | undefined): Paced {
    if (this.token !== '{') throw this.unexpected(field, 'an object');
    while ((yield* this.advance()) === 'key') {
      const key = yield* this.#string();
      yield* ((yield* this.advance()) === 'null' ? undefined : read(key)) ?? this.countLeaves();
    }
  }

  *array<T>(field: string, limit: number, read: () => Paced<T>): Paced<T[]> {
    if (this.token !== '[') throw this.unexpected(field, 'an array');
    const items: T[] = [];
    while ((yield* this.advance()) !== ']') {
      if (items.length === limit) throw limitError(`the length of ${field}`, limit + 1, limit);
      this.meter.holdMember('list', items.length);
      items.push(yield* read());
    }
    return items;
  }

  *string(field: string): Paced<string> {
    if (this.token !== 'string') throw this.unexpected(field, 'a string');
    const text = yield* this.#string();
    if (text.isWellFormed()) return text;
    throw fieldError('BAD_MESSAGE', field, text, 'it must be whole Unicode characters');
  }

  *scalar(field: string): Paced<Parameter> {
    const { token } = this;
    if (token === 'string') return yield* this.string(field);
    if (token === 'true' || token === 'false') return token === 'true';
    if (token === 'number') return numberIn(this.number);
    throw this.unexpected(field, 'a string, a number or a boolean');
  }

  /** Passes over a value, and says how many scalars it has. */
  *countLeaves(): Paced<number> {
    const isOpening = (): boolean => this.token === '[' || this.token === '{';
    if (!isOpening()) return 1;
    let count = 0;
    for (const { depth } = this; ;) {
      while (!this.next()) yield;
      if (this.depth < depth) return count;
      if (!isOpening() && this.token !== ']' && this.token !== '}') count++;
    }
  }

  *#string(): Paced<string> {
    let text = '';
    for (let piece = 0; piece < this.pieces; piece++) {
      const part = this.text(piece);
      this.meter.holdCharacters(HEAP_COST.string + 2 * part.length);
      text += part;
      if (this.meter.due()) yield;
    }
    return text;
  }
}
