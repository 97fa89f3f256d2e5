import { readFileSync } from 'node:fs';
import { asError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import { columns, helpFor, parseWords, ReportedFailure, UsageError, type Command } from './command.js';
import { print, printError } from './output.js';

/** Loaded on demand, so that an addon that fails to load is reported like any other failure. */
async function loadCommands(): Promise<Command[]> {
  return [
    (await import('./serve.js')).serve,
    (await import('./send.js')).send,
    (await import('./get.js')).get,
    (await import('./ls.js')).ls,
    (await import('./rm.js')).rm,
    (await import('./encode.js')).encode,
    (await import('./decode.js')).decode,
    (await import('./call.js')).call,
    (await import('./press.js')).press,
    (await import('./replay.js')).replay,
    (await import('./types.js')).types,
    (await import('./ps.js')).ps,
    (await import('./predict.js')).predict,
    ...(await import('./fuzz.js')).fuzzCommands,
    (await import('./devices.js')).devices,
    (await import('./demo.js')).demo,
  ];
}

function overview(commands: readonly Command[]): string {
  return [
    'Usage: tensorwire COMMAND [options]',
    'brpc and zero-copy tensors for Node.js.',
    `Commands:\n${columns(commands.map(({ name, operands, summary }) => [[name, ...operands].join(' '), summary]))}`,
    '"tensorwire COMMAND --help" lists its options. Exit codes: 0 success, 1 failure, 2 wrong usage.',
  ].join('\n\n');
}

function version(): string {
  const manifest = readFileSync(new URL('../../../package.json', import.meta.url), 'utf8');
  return (JSON.parse(manifest) as { version: string }).version;
}

const isHelp = (word: string | undefined): boolean => word === 'help' || word === '--help' || word === '-h';

async function dispatch(args: readonly string[]): Promise<void> {
  const [first] = args;
  if (first === '--version') {
    print(version());
    return;
  }
  const commands = await loadCommands();
  const asksForHelp = isHelp(first);
  const given = asksForHelp ? args.slice(1) : args;
  const [name] = given;
  // The name of a command can have two words.
  const chosen = commands.find((command) => command.name.split(' ').every((word, at) => word === given[at]));
  if (chosen === undefined) {
    const family = commands.filter((command) => command.name.split(' ')[0] === name);
    const choices = family.length > 0 ? family : commands;
    if (asksForHelp ? name === undefined || family.length > 0 : family.length > 0 && isHelp(given[1])) {
      print(overview(choices));
      return;
    }
    const problem =
      name === undefined
        ? 'no command given'
        : `unknown command ${show(given.slice(0, family.length > 0 ? 2 : 1).join(' '))}`;
    throw new UsageError(
      `${problem}; choose ${choices.map((command) => command.name).join(', ')} (see tensorwire --help)`,
    );
  }
  const rest = given.slice(chosen.name.split(' ').length);
  try {
    const words = asksForHelp ? undefined : parseWords(chosen, rest);
    if (words === undefined) print(helpFor(chosen));
    else await chosen.run(words.operands, words.values);
  } catch (thrown) {
    throw thrown instanceof UsageError
      ? new UsageError(`${thrown.message} (see tensorwire ${chosen.name} --help)`)
      : thrown;
  }
}

/** Runs one command line and returns its exit code. */
export async function main(args: readonly string[]): Promise<number> {
  // A reader that has had enough, such as `head`, is no failure; nor may it take a server down.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on('error', (error: NodeJS.ErrnoException) => {
      if (error.code !== 'EPIPE') process.exit(1);
    });
  }
  try {
    await dispatch(args);
    return 0;
  } catch (thrown) {
    if (!(thrown instanceof ReportedFailure)) printError(asError(thrown).message);
    return thrown instanceof UsageError ? 2 : 1;
  }
}
