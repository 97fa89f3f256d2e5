import { asError } from '../../core/errors.js';
import { VERSION } from '../../core/package.js';
import { show } from '../../core/text.js';
import {
  columns,
  examplesText,
  helpFor,
  parseWords,
  ReportedFailure,
  UsageError,
  type Command,
} from './command.js';
import { print, printError } from './output.js';

/** By their first word. Loading them all takes longer than most of them run. */
const COMMANDS: Readonly<Record<string, () => Promise<Command | readonly Command[]>>> = {
  serve: async () => (await import('./serve.js')).serve,
  send: async () => (await import('./send.js')).send,
  get: async () => (await import('./get.js')).get,
  ls: async () => (await import('./ls.js')).ls,
  rm: async () => (await import('./rm.js')).rm,
  encode: async () => (await import('./encode.js')).encode,
  decode: async () => (await import('./decode.js')).decode,
  call: async () => (await import('./call.js')).call,
  press: async () => (await import('./press.js')).press,
  replay: async () => (await import('./replay.js')).replay,
  types: async () => (await import('./types.js')).types,
  ps: async () => (await import('./ps.js')).ps,
  predict: async () => (await import('./predict.js')).predict,
  fuzz: async () => (await import('./fuzz.js')).fuzzCommands,
  devices: async () => (await import('./devices.js')).devices,
  demo: async () => (await import('./demo.js')).demo,
};

/** Those that start with this word, or all if none does. */
export async function loadCommands(word = ''): Promise<Command[]> {
  const own = Object.hasOwn(COMMANDS, word) ? COMMANDS[word] : undefined;
  return (await Promise.all((own ? [own] : Object.values(COMMANDS)).map((load) => load()))).flat();
}

function overview(commands: readonly Command[]): string {
  return [
    'Usage: tensorwire COMMAND [options]',
    'brpc and zero-copy tensors for Node.js.',
    `Commands:\n${columns(commands.map(({ name, operands, summary }) => [[name, ...operands].join(' '), summary]))}`,
    `"tensorwire COMMAND --help" lists a command's options. The exit code is 0 for success, 1 for a failure and 2 for wrong usage.`,
    examplesText(commands.slice(0, 3).map(({ examples }) => examples[0])),
  ].join('\n\n');
}

const isHelp = (word: string | undefined): boolean => word === 'help' || word === '--help' || word === '-h';

async function dispatch(args: readonly string[]): Promise<void> {
  const [first] = args;
  if (first === '--version') {
    print(VERSION);
    return;
  }
  const asksForHelp = isHelp(first);
  const given = asksForHelp ? args.slice(1) : args;
  const [name] = given;
  const commands = await loadCommands(name);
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
