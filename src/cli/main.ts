import { readFileSync } from 'node:fs';
import { asError } from '../base/errors.js';
import { show } from '../base/text.js';
import { columns, helpFor, parseWords, ReportedFailure, UsageError, type Command } from './command.js';
import { print, printError } from './output.js';

/** Loaded on demand, so that an addon that fails to load is reported like any other failure. */
async function loadCommands(): Promise<Command[]> {
  return [
    (await import('./serve.js')).serve,
    (await import('./send.js')).send,
    (await import('./get.js')).get,
    (await import('./encode.js')).encode,
    (await import('./decode.js')).decode,
    (await import('./call.js')).call,
    (await import('./press.js')).press,
    (await import('./replay.js')).replay,
    (await import('./types.js')).types,
    (await import('./ps.js')).ps,
    (await import('./predict.js')).predict,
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
  const manifest = readFileSync(new URL('../../package.json', import.meta.url), 'utf8');
  return (JSON.parse(manifest) as { version: string }).version;
}

async function dispatch(args: readonly string[]): Promise<void> {
  const [first, ...rest] = args;
  if (first === '--version') {
    print(version());
    return;
  }
  const commands = await loadCommands();
  const asksForHelp = first === 'help' || first === '--help' || first === '-h';
  const name = asksForHelp ? rest[0] : first;
  if (asksForHelp && name === undefined) {
    print(overview(commands));
    return;
  }
  const chosen = commands.find((command) => command.name === name);
  if (chosen === undefined) {
    const problem = name === undefined ? 'no command given' : `unknown command ${show(name)}`;
    throw new UsageError(
      `${problem}; choose ${commands.map((command) => command.name).join(', ')} (see tensorwire --help)`,
    );
  }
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
