// A shell with job control, into which a test types what a reader would.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { delimiter, dirname } from 'node:path';
import { defer, until } from '../support/harness.js';
import { CLI } from '../support/processes.js';

/** A reader has the default transports and no proxy, whatever the suite is run with. */
const NOT_A_READERS = /^(TENSORWIRE_SHM|LISTEN_HOST|\w+_proxy)$/i;

/** The real npx is slow, and could fetch a package. Each job is a process group, and none outlives the shell. */
const SETUP = `
set -m
npx() { [ "$1" = tensorwire ] && shift && node "$TENSORWIRE_CLI" "$@"; }
trap 'for job in $(jobs -p); do kill -KILL -- -$job; done' EXIT
`;

/** It is closed when the current test ends. */
export function openShell(cwd) {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !NOT_A_READERS.test(name)));
  const bash = spawn('bash', {
    cwd,
    env: { ...env, PATH: dirname(process.execPath) + delimiter + env.PATH, TENSORWIRE_CLI: CLI },
    // Its own notices of jobs are dropped, and what the jobs print has a pipe of its own.
    stdio: ['pipe', 'pipe', 'ignore', 'pipe'],
    // Job control would otherwise take over the terminal.
    detached: true,
  });
  const exited = once(bash, 'exit');
  defer(() => (bash.stdin.end(), exited));
  let [foreground, background] = ['', ''];
  bash.stdout.setEncoding('utf8').on('data', (text) => (foreground += text));
  bash.stdio[3].setEncoding('utf8').on('data', (text) => (background += text));
  bash.stdin.write(SETUP);

  function lineFor(command) {
    if (command.endsWith('&')) return `</dev/null >&3 2>&3 ${command}`;
    // A reader is slower than a process is to end.
    if (command.startsWith('kill ')) return `${command} 2>&1; wait ${command.slice('kill '.length)}`;
    return `{ ${command}\n} </dev/null 2>&1`;
  }

  /** Gives what the command printed and then what the jobs did, once that `isComplete` or has had time to be. */
  return async function type(command, isComplete) {
    bash.stdin.write(`${lineFor(command)}\nprintf '\\0'\n`);
    while (!foreground.endsWith('\0')) await once(bash.stdout, 'data');
    const printed = () => foreground.slice(0, -1) + background;
    await until(() => isComplete(printed())).catch(() => {});
    const text = printed();
    [foreground, background] = ['', ''];
    return text;
  };
}
