// Runs one target under libFuzzer, in a process of its own.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { BUILD } from './setup.js';

const script = { program: 'driver', maxLength: 80_000 };

/** `runs` is a target's part of the short run. */
export const TARGETS = {
  wire: { ...script, runs: 20_000 },
  server: { ...script, runs: 1500 },
  client: { ...script, runs: 1500 },
  http: { ...script, runs: 2500 },
  capture: { ...script, runs: 3000 },
  files: { ...script, runs: 4000 },
  store: { ...script, runs: 1000 },
  rdma: { ...script, maxLength: 512, runs: 5000 },
  ring: { program: 'ring', maxLength: 1024, runs: 2000 },
  iobuf: { program: 'iobuf', maxLength: 1024, runs: 10_000 },
};

const commandOf = (name) =>
  TARGETS[name].program === 'driver'
    ? [process.execPath, join(import.meta.dirname, 'main.js'), name]
    : [join(BUILD, name)];

/** libFuzzer's lines of progress. */
const PROGRESS =
  /^(#\d+\s|WARNING: Failed to find function|INFO: |Dictionary: |Done \d|stat::|"|######|\tNEW_FUNC).*\n/gm;

/**
 * Fuzzes for `runs` executions or for `seconds`, from the seeds and whatever is in `corpus`. The result's `failure`
 * is what the process printed, if it failed, and `input` is then the file that libFuzzer saved.
 */
export async function launch(name, { seed, runs, seconds, corpus, env }) {
  const scratch = mkdtempSync(join(tmpdir(), 'tensorwire-fuzz-'));
  const folders = [corpus ?? join(scratch, 'corpus'), join(BUILD, 'failures')];
  for (const folder of folders) mkdirSync(folder, { recursive: true });
  const flags = Object.entries({
    seed,
    runs: runs ?? -1,
    max_total_time: seconds ?? 0,
    max_len: TARGETS[name].maxLength,
    len_control: 0,
    timeout: 120,
    rss_limit_mb: 2048,
    reload: 0,
    print_final_stats: 1,
    print_funcs: 0,
    artifact_prefix: join(folders[1], `${name}-`),
  }).map(([flag, value]) => `-${flag}=${value}`);
  const [command, ...args] = commandOf(name);
  const start = performance.now();
  const child = spawn(command, [...args, folders[0], ...flags], {
    env: { ...process.env, ...env, TMPDIR: scratch },
    stdio: ['ignore', 'inherit', 'pipe'],
  });
  const [chunks, [code, signal]] = await Promise.all([child.stderr.toArray(), once(child, 'close')]).finally(
    () => rmSync(scratch, { recursive: true }),
  );
  const output = Buffer.concat(chunks).toString();
  const last = (pattern) => [...output.matchAll(pattern)].at(-1)?.[1];
  return {
    executions: Number(last(/^stat::number_of_executed_units: (\d+)/gm) ?? 0),
    edges: Number(last(/^#\d+\s.*cov: (\d+)/gm) ?? 0),
    seconds: (performance.now() - start) / 1000,
    failure:
      code === 0 && /^Done \d+ runs/m.test(output)
        ? undefined
        : output.replace(PROGRESS, '') || `exit ${code ?? signal}`,
    input: last(/Test unit written to (.*)/g),
  };
}
