// Runs contenders' clients and servers against each other. peers/drive.js has the steps that those programs take.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { peakResident, startServer } from '../test/support/processes.js';
import { cpuSeconds, median, MiB } from './measure.js';
import { HOST } from './networks.js';

/** A shared host's speed drifts within seconds, so contenders take turns that are shorter than that. */
const TURN_SECONDS = 0.25;

/** Enough for a program that was compiled beforehand. */
const BRIEF_WARM_UP = 0.5;

// Each server has one, which kills it.
process.setMaxListeners(64);

const commandAt = ({ enter, host, device }, command, ...words) => [
  'env',
  [...enter, 'env', `OWN_HOST=${host}`, `UCX_NET_DEVICES=${device}`, ...command, ...words].map(String),
];

/** A fresh client and, unless the contender has an `address`, a fresh server. Both are stopped between their turns. */
class Pair {
  #turns = [];

  async start({ command, server: serverCommand = command, address }, load, ends) {
    const { bytes, inFlight, action = 'push' } = load;
    this.load = load;
    if (!address)
      this.server = await startServer(
        ...commandAt(ends.server, serverCommand, 'serve', ends.server.host, bytes),
      );
    this.client = spawn(
      ...commandAt(ends.client, command, action, address ?? this.server.address, bytes, inFlight),
    );
    this.ended = Promise.all([once(this.client, 'close'), this.client.stderr.toArray()]).then(
      ([[code], errors]) => {
        if (code !== 0) throw new Error(`${command.join(' ')} failed: ${Buffer.concat(errors)}`);
      },
    );
    this.ended.catch(() => {});
    this.lines = createInterface(this.client.stdout)[Symbol.asyncIterator]();
    this.pids = [this.client, this.server?.child].filter(Boolean).map(({ pid }) => pid);
    await this.#line(/^ready$/);
    this.#signal('SIGSTOP');
  }

  async turn(seconds, counts) {
    const before = this.pids.map(cpuSeconds);
    this.#signal('SIGCONT');
    this.client.stdin.write(`${seconds}\n`);
    const [calls, elapsed, p99] = (await this.#line(/^\d+ \S+ \S+$/)).split(' ').map(Number);
    this.#signal('SIGSTOP');
    const [clientCpu, serverCpu] = this.pids.map((pid, side) => cpuSeconds(pid) - before[side]);
    if (counts) this.#turns.push({ calls, elapsed, p99, clientCpu, serverCpu });
  }

  /** `value` is calls a second for empty calls, else GB/s. Each side's CPU is its seconds for a million calls or a GB. */
  async finish() {
    const peakMiB = this.pids.reduce((sum, pid) => sum + peakResident(pid) / MiB, 0);
    this.#signal('SIGCONT');
    this.client.stdin.end();
    await this.ended;
    const total = (key) => this.#turns.reduce((sum, turn) => sum + turn[key], 0);
    const { bytes } = this.load;
    const work = total('calls') * (bytes === 0 ? 1e-6 : bytes / 1e9);
    return {
      value: (bytes === 0 ? total('calls') : work) / total('elapsed'),
      p99Micros: median(this.#turns.map(({ p99 }) => p99)),
      clientCpu: total('clientCpu') / work,
      ...(this.server && { serverCpu: total('serverCpu') / work }),
      peakMiB,
    };
  }

  async kill() {
    this.client?.kill('SIGKILL');
    await this.server?.stop();
  }

  #signal(name) {
    for (const pid of this.pids) process.kill(pid, name);
  }

  /** Libraries print lines of their own. */
  async #line(pattern) {
    const timer = setTimeout(() => this.client.kill('SIGKILL'), 120_000);
    try {
      for (let line; !(line = await this.lines.next()).done;) if (pattern.test(line.value)) return line.value;
      await this.ended;
      throw new Error('a client ended early');
    } finally {
      clearTimeout(timer);
    }
  }
}

/**
 * One run, which gives each contender's figures. Each is timed for `seconds`, after `warmUp` seconds if it runs on Node. A load
 * that is `cold` has neither: it is the first second of both processes.
 */
export async function race(contenders, load, { seconds, warmUp = seconds }, ends = HOST) {
  const pairs = contenders.map(() => new Pair());
  const killAll = () => Promise.all(pairs.map((pair) => pair.kill()));
  // A process that has been stopped would never see that we have gone.
  process.on('exit', killAll);
  try {
    for (const [index, pair] of pairs.entries()) await pair.start(contenders[index], load, ends);
    for (const [index, { command, server = command }] of contenders.entries()) {
      const onNode = [...command, ...server].includes(process.execPath);
      await pairs[index].turn(load.cold ? 1 : onNode ? warmUp : BRIEF_WARM_UP, load.cold);
    }
    const turns = load.cold ? 0 : Math.ceil(seconds / TURN_SECONDS);
    for (let turn = 0; turn < turns; turn++)
      for (const pair of turn % 2 === 0 ? pairs : pairs.toReversed()) await pair.turn(seconds / turns, true);
    const figures = [];
    for (const pair of pairs) figures.push(await pair.finish());
    return figures;
  } finally {
    process.off('exit', killAll);
    await killAll();
  }
}

/** Each contender's figures from every run. */
export async function races(contenders, load, options, ends) {
  const all = [];
  while (all.length < options.runs) all.push(await race(contenders, load, options, ends));
  return contenders.map((_, index) => all.map((figures) => figures[index]));
}
