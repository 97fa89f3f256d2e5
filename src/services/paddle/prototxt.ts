// Protobuf's text format, read with no schema: Paddle's configurations have many fields, and differ by release.
import { limitError, TensorwireError } from '../../core/errors.js';
import { show } from '../../core/text.js';

const MAX_DEPTH = 100;
const TOKEN = /(?:\s|#[^\r\n]*)*("(?:[^"\\\r\n]|\\.)*"|'(?:[^'\\\r\n]|\\.)*'|[\w.+-]+|[^\s#]|$)/y;
const ESCAPES: Readonly<Record<string, string>> = {
  n: '\n',
  r: '\r',
  t: '\t',
  a: '\x07',
  b: '\b',
  f: '\f',
  v: '\v',
};

function configError(line: number, field: string, problem: string, value?: unknown): TensorwireError {
  return new TensorwireError('BAD_FILE', `line ${line} of the configuration: ${problem}`, { field, value });
}

/** One message of the text. Each getter throws an error with the line if the field is not what it should be. */
export class TextMessage {
  readonly fields = new Map<string, (string | TextMessage)[]>();
  readonly #line: () => number;

  constructor(line: () => number) {
    this.#line = line;
  }

  error(field: string, value: unknown, rule: string): TensorwireError {
    return configError(
      this.#line(),
      field,
      `${field} is ${value === undefined ? 'missing' : show(value)}; ${rule}`,
      value,
    );
  }

  messages(field: string): TextMessage[] {
    return (this.fields.get(field) ?? []).map((value) => {
      if (typeof value === 'string') throw this.error(field, value, 'it must be a { ... }');
      return value;
    });
  }

  texts(field: string): string[] {
    return (this.fields.get(field) ?? []).map((value) => {
      if (typeof value !== 'string') throw this.error(field, value, 'it must be a single value');
      return value;
    });
  }

  text(field: string, fallback?: string): string {
    const value = this.texts(field).at(-1) ?? fallback;
    if (value === undefined) throw this.error(field, value, 'it is required');
    return value;
  }

  integers(field: string): number[] {
    return this.texts(field).map((text) => {
      if (!/^-?(\d{1,15}|0x[\da-f]{1,12})$/i.test(text))
        throw this.error(field, text, 'it must be an integer');
      return text.startsWith('-') ? -Number(text.slice(1)) : Number(text);
    });
  }

  integer(field: string, fallback?: number): number {
    const value = this.integers(field).at(-1) ?? fallback;
    if (value === undefined) throw this.error(field, value, 'it is required');
    return value;
  }

  flag(field: string): boolean {
    const text = this.text(field, 'false');
    if (/^(true|t|1|false|f|0)$/i.test(text)) return /^[t1]/i.test(text);
    throw this.error(field, text, 'it must be true or false');
  }
}

/** Escapes stand for bytes, which together are UTF-8. */
function unquoted(token: string): string {
  const bytes = Buffer.from(token.slice(1, -1))
    .toString('latin1')
    .replace(/\\(?:([0-7]{1,3})|x([\da-f]{1,2})|(.))/gi, (_, octal?: string, hex?: string, char = '') =>
      (octal ?? hex)
        ? String.fromCharCode(octal ? parseInt(octal, 8) : parseInt(hex ?? '', 16))
        : (ESCAPES[char as string] ?? (char as string)),
    );
  return Buffer.from(bytes, 'latin1').toString();
}

class Parser {
  readonly #text: string;
  #at: number;
  #token = '';

  constructor(text: string, start: number) {
    this.#text = text;
    this.#at = start;
    this.#next();
  }

  /** Reads fields up to `closer`; at the top, also no further than the first `only` of them. */
  message(closer: string, depth: number, only = Infinity): TextMessage {
    if (depth > MAX_DEPTH) throw limitError("the configuration's depth", depth, MAX_DEPTH);
    const message = new TextMessage(this.#lineAt.bind(this, this.#at));
    for (let count = 0; this.#token !== closer && count < only; count++) {
      const name = this.#take(/^[a-z_]\w*$/i, "a field's name");
      const values = message.fields.get(name) ?? [];
      message.fields.set(name, values);
      if (!this.#skip(':') && !/^[{<[]/.test(this.#token)) this.#take(/^:$/, `":" or "{" after ${name}`);
      if (!this.#skip('[')) values.push(this.#value(depth));
      else for (; !this.#skip(']'); this.#skip(',')) values.push(this.#value(depth));
      if (!this.#skip(',')) this.#skip(';');
    }
    return message;
  }

  #value(depth: number): string | TextMessage {
    const closer = this.#skip('{') ? '}' : this.#skip('<') ? '>' : undefined;
    if (closer !== undefined) {
      const message = this.message(closer, depth + 1);
      this.#next();
      return message;
    }
    if (!/^["']./.test(this.#token)) return this.#take(/^[\w.+-]+$/, 'a value');
    let text = '';
    while (/^["']./.test(this.#token)) text += unquoted(this.#next());
    return text;
  }

  #lineAt(offset: number): number {
    return this.#text.slice(0, offset).split(/\r\n?|\n/).length;
  }

  #take(pattern: RegExp, wanted: string): string {
    if (pattern.test(this.#token)) return this.#next();
    throw configError(
      this.#lineAt(this.#at),
      'syntax',
      `expected ${wanted}, and found ${this.#token ? show(this.#token) : 'the end'}`,
      this.#token,
    );
  }

  #skip(token: string): boolean {
    return this.#token === token && this.#next() === token;
  }

  /** Returns the token that it steps past. */
  #next(): string {
    const taken = this.#token;
    TOKEN.lastIndex = this.#at;
    this.#token = TOKEN.exec(this.#text)?.[1] ?? '';
    this.#at = Math.max(this.#at, TOKEN.lastIndex);
    return taken;
  }
}

/** With `start`, only the one field that begins there is read, so that the text may be part of a log. */
export function parsePrototxt(text: string, start?: number): TextMessage {
  return new Parser(text, start ?? 0).message('', 0, start === undefined ? Infinity : 1);
}
