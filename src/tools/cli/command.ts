// What a command is, and how its words are read and explained.
import { parseArgs } from 'node:util';
import { show } from '../../core/text.js';

/** The command line is wrong, as opposed to the work failing: exit code 2. */
export class UsageError extends Error {}

/** The work failed, and the command has said how already: exit code 1. */
export class ReportedFailure extends Error {}

export interface Flag<T> {
  /** What the value is called in the help. A flag with none is a switch. */
  readonly value?: string;
  readonly short?: string;
  readonly help: string;
  /** Gets undefined when the flag is absent, and the last if it is repeated. Throws a `UsageError` that goes after the flag's name. */
  parse(text: string | undefined, all: readonly string[]): T;
}

type Flags = Readonly<Record<string, Flag<unknown>>>;
export type Values<F extends Flags> = { readonly [Name in keyof F]: ReturnType<F[Name]['parse']> };

type Example = readonly [purpose: string, words: string];

export interface Command<F extends Flags = Flags> {
  readonly name: string;
  readonly summary: string;
  /** As the help shows them: `FILE` is required, `[FILE]` optional, and a last `NAME...` takes one or more. */
  readonly operands: readonly string[];
  readonly flags: F;
  readonly notes?: string;
  /** The help ends with these. Each says what it does, and then gives the words that follow `tensorwire`. */
  readonly examples: readonly [Example, ...Example[]];
  run(operands: readonly string[], values: Values<F>): Promise<void> | void;
}

export function command<F extends Flags>(definition: Command<F>): Command {
  return definition;
}

function checkOperands(wanted: readonly string[], given: readonly string[]): void {
  const missing = wanted.filter((operand) => !operand.startsWith('[')).slice(given.length);
  if (missing.length > 0) throw new UsageError(`missing ${missing.join(' and ').replace('...', '')}`);
  if (given.length > wanted.length && !wanted.at(-1)?.endsWith('...')) {
    throw new UsageError(`unexpected argument ${show(given[wanted.length])}`);
  }
}

/** Undefined if the words ask for help. */
export function parseWords(
  { flags, operands }: Command,
  args: readonly string[],
): { operands: string[]; values: Values<Flags> } | undefined {
  const options = Object.fromEntries(
    Object.entries(flags).map(([name, { value, short }]) => [
      name,
      { type: value ? 'string' : 'boolean', ...(short && { short }) } as const,
    ]),
  );
  // Not strict, because its own messages run to several lines.
  const { tokens, positionals } = parseArgs({ args: [...args], options, strict: false, tokens: true });
  const given = tokens.filter((token) => token.kind === 'option');
  if (given.some(({ rawName }) => rawName === '--help' || rawName === '-h')) return undefined;
  const texts = new Map<string, string[]>();
  for (const { name, rawName, value, inlineValue } of given) {
    const flag = Object.hasOwn(flags, name) ? flags[name] : undefined;
    if (flag === undefined) throw new UsageError(`unknown option ${show(rawName)}`);
    const swallowedFlag = !inlineValue && value?.startsWith('--');
    if (flag.value && (value === undefined || swallowedFlag))
      throw new UsageError(`${rawName} needs a value`);
    if (!flag.value && value !== undefined) throw new UsageError(`${rawName} takes no value`);
    texts.set(name, [...(texts.get(name) ?? []), value ?? '']);
  }
  checkOperands(operands, positionals);
  const values = Object.entries(flags).map(([name, flag]): [string, unknown] => {
    try {
      return [name, flag.parse(texts.get(name)?.at(-1), texts.get(name) ?? [])];
    } catch (thrown) {
      throw thrown instanceof UsageError ? new UsageError(`--${name} ${thrown.message}`) : thrown;
    }
  });
  return { operands: positionals, values: Object.fromEntries(values) };
}

export function columns(rows: readonly (readonly [string, string])[]): string {
  const width = Math.max(...rows.map(([left]) => left.length));
  return rows.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`).join('\n');
}

export function examplesText(examples: readonly Example[]): string {
  const lines = examples.map(([purpose, words]) => `  # ${purpose}\n  tensorwire ${words}`);
  return [examples.length > 1 ? 'Examples:' : 'Example:', ...lines].join('\n');
}

export function helpFor({ name, summary, operands, flags, notes, examples }: Command): string {
  const rows = Object.entries(flags).map(([flag, { short, value, help }]): [string, string] => [
    `${short ? `-${short}, ` : ''}--${flag}${value ? ` ${value}` : ''}`,
    help,
  ]);
  const usage = ['Usage: tensorwire', name, ...operands, '[options]'].join(' ');
  const options = `Options:\n${columns([...rows, ['-h, --help', 'show this help']])}`;
  return [usage, `${summary}.`, options, ...(notes ? [notes] : []), examplesText(examples)].join('\n\n');
}
