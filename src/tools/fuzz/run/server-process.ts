// The process of a server under test, on a loopback port that was free a moment ago.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { cleanUpAtExit } from '../../../core/exit-cleanup.js';
import { CODE_FOLDER, packageFolder } from '../../../core/package.js';
import { printable } from '../../../core/text.js';
import { MAX_DETAIL_LENGTH } from './outcome.js';
import { LOOPBACK } from './raw-connection.js';

/** A server for the fuzzer to start. It must listen on 127.0.0.1, with no TLS or authentication. */
export interface FuzzServer {
  /** The program and its arguments, run with no shell. `{port}` in them, and the variable `PORT`, give it its port. */
  readonly command: readonly string[];
  /** The folder to run the command in. The default is this process's working folder. */
  readonly cwd?: string | undefined;
  /** Environment variables to add to those of this process. */
  readonly env?: Readonly<Record<string, string>> | undefined;
}

const KEPT_OUTPUT = 16 * 1024;
const OUR_CODE = pathToFileURL(join(packageFolder() ?? CODE_FOLDER, 'dist/')).href;

/** Runtimes and sanitizers name the cause above a long stack trace, and so do our own servers. */
const CAUSE =
  /^(?!\s+at ).*(?:Error\b|ERROR: |FATAL|runtime error|Check failed|Exception|panic|terminate called|^tensorwire: ).*(?:\n\s+at .*)*/gm;
/** What differs between two reports of one fault. */
const PARTICULARS = /"[^"]*"|'[^']*'|\[[^\]]*\]|-?(?:0x[\da-f]+|\d[\d.e+-]*|NaN|Infinity)/g;

export interface Cause {
  readonly text: string;
  /** The same for the same fault. Undefined if there is no stack to tell it by. */
  readonly key: string | undefined;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, LOOPBACK);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

export class ServerProcess {
  readonly port: number;
  /** How it ended, once it has. */
  ending: string | undefined;
  readonly ended: Promise<void>;
  readonly #child: ChildProcess;
  #output = '';

  private constructor({ command, cwd, env }: FuzzServer, port: number, onEnded: () => Promise<void>) {
    const [program = '', ...args] = command.map((word) => word.replaceAll('{port}', String(port)));
    this.port = port;
    // In a group of its own, so that a wrapper such as npm is killed together with the server.
    this.#child = spawn(program, args, {
      cwd,
      env: { ...process.env, ...env, PORT: String(port), TENSORWIRE_LOG_FAULTS: 'all' },
      stdio: ['ignore', 'ignore', 'pipe'],
      detached: true,
    });
    this.#child.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.#output = (this.#output + text).slice(-KEPT_OUTPUT);
    });
    this.ended = new Promise<void>((resolve) => {
      const end = (how: string): void => {
        this.ending ??= how;
        this.#kill();
        // A turn later, by when its last output has been read.
        setImmediate(resolve);
      };
      this.#child.on('error', ({ message }) => {
        end(`could not be run (${message})`);
      });
      this.#child.on('exit', (code, signal) => {
        end(signal ? `was killed by ${signal}` : `exited with code ${String(code)}`);
      });
    }).then(onEnded);
  }

  static async start(server: FuzzServer): Promise<ServerProcess> {
    const port = await freePort();
    let started: ServerProcess | undefined;
    // A signal to our process group does not reach the server's.
    const withdraw = await cleanUpAtExit(() => {
      if (started && started.ending === undefined) started.#kill();
    });
    try {
      return (started = new ServerProcess(server, port, withdraw));
    } catch (thrown) {
      await withdraw();
      throw thrown;
    }
  }

  /** Forgets what it has printed so far, which was about other cases. */
  clearOutput(): void {
    this.#output = '';
  }

  /** The lines of its standard error that are likeliest to say why it failed. */
  cause(): Cause | undefined {
    const [line, ...stack] = this.#output.match(CAUSE)?.at(-1)?.split('\n') ?? [];
    if (line === undefined) return undefined;
    const frames = stack.map((frame) => frame.trim()).filter((frame) => /:\d+:\d+|\.\w+:\d+/.test(frame));
    const [own] = frames.filter((frame) => !frame.includes(OUR_CODE) && !frame.includes('node:'));
    return {
      text: [line.trim().replace(/^tensorwire: (refused a call from \S+ )?/, ''), ...(own ? [own] : [])].join(
        ', ',
      ),
      key:
        frames.length > 0 ? [line.replace(PARTICULARS, '#'), ...frames.slice(0, 3), own].join() : undefined,
    };
  }

  /** How it ended, and why. */
  exitReport(): string {
    const why = this.cause()?.text ?? this.#output.trim().split('\n').at(-1)?.trim() ?? '';
    return printable(`it ${this.ending ?? 'is running'}${why && `: ${why}`}`, MAX_DETAIL_LENGTH);
  }

  async stop(): Promise<void> {
    if (this.ending === undefined) this.#kill();
    await this.ended;
    this.#child.stderr?.destroy();
  }

  #kill(): void {
    try {
      if (this.#child.pid !== undefined) process.kill(-this.#child.pid, 'SIGKILL');
    } catch {
      // The whole group has gone already.
    }
  }
}
