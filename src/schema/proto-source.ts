// Readies a .proto file's text for protobufjs's parser, which rounds a default to a double, reads its escapes as
// characters, forgets how a oneof is spelt, and attaches an extension to the first message of that name that it can find.
import { decodeText } from '../core/text.js';

/** The option that holds a field's default as it is spelt, in hex. */
export const DEFAULT_LITERAL = 'default_literal';
/** The option that holds a oneof's name as it is spelt. */
export const ONEOF_NAME = 'oneof_name';
/** Goes before each extendee's name, so that the parser finds none. */
export const UNLINKED = '.__unlinked__';

export const STRING_LITERAL = /"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'/g;
const TOKEN = new RegExp(String.raw`//.*|/\*[^]*?\*/|${STRING_LITERAL.source}|[\w.]+|[^ \t\n\v\f]`, 'g');

const isComment = (token: string): boolean => /^\/[/*]/.test(token);

export interface Source {
  /** Every line keeps its number. */
  readonly text: string;
  /** `proto2`, `proto3` or a year. */
  readonly edition: string;
  /** Those that this file's importers see too. */
  readonly publicImports: readonly string[];
}

export function prepareSource(file: Buffer): Source {
  // A character for each byte, since a default's bytes need not be UTF-8.
  const utf16 = /^(fffe|feff)/.test(file.toString('hex', 0, 2));
  const source = (utf16 ? Buffer.from(decodeText(file)) : file).toString('latin1').replace(/\r\n?/g, '\n');
  const all = [...source.matchAll(TOKEN)];
  const tokens = all.filter(([token]) => !isComment(token));
  const textAt = (index: number): string => tokens[index]?.[0] ?? '';
  const edits = new Map<RegExpExecArray | undefined, string>();
  const publicImports: string[] = [];
  for (const [index, token] of tokens.entries()) {
    const [before, next] = [textAt(index - 1), textAt(index + 1)];
    if (token[0] === 'default' && /^[[,]$/.test(before) && next === '=') {
      let literal = '';
      for (let at = index + 2; !/^[\],;]?$/.test(textAt(at)); at++) {
        literal += /\w$/.test(literal) && /^\w/.test(textAt(at)) ? ` ${textAt(at)}` : textAt(at);
        edits.set(tokens[at], '');
      }
      edits.set(token, DEFAULT_LITERAL);
      edits.set(tokens[index + 1], `= "${Buffer.from(literal, 'latin1').toString('hex')}"`);
    } else if (token[0] === 'extend' && /^[\w.]+$/.test(next) && textAt(index + 2) === '{') {
      edits.set(tokens[index + 1], UNLINKED + next);
    } else if (token[0] === 'oneof' && /^\w+$/.test(next) && textAt(index + 2) === '{') {
      edits.set(tokens[index + 2], `{ option ${ONEOF_NAME} = "${next}";`);
    } else if (token[0] === 'public' && before === 'import') {
      publicImports.push(Buffer.from(next.slice(1, -1), 'latin1').toString());
    }
  }
  let count = 0;
  // The parser takes a comment that touches a word for a part of it.
  const text = source.replace(
    TOKEN,
    (token) => edits.get(all[count++]) ?? (isComment(token) ? ` ${token}` : token),
  );
  const head = tokens.slice(0, 3).map(([token]) => token);
  const [, edition = 'proto2'] = /^(?:syntax|edition)=.(\w+).$/.exec(head.join('')) ?? [];
  return { text: decodeText(Buffer.from(text, 'latin1')), edition, publicImports };
}
