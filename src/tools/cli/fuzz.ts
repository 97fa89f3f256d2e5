import { jsonText, printable } from '../../core/text.js';
import type * as Fuzz from '../../entries/fuzz.js';
import { columns, command, ReportedFailure } from './command.js';
import { durationFlag, listFlag, outputFlag, pathFlag } from './flags.js';
import { caseFlags, caseOptionsFrom, kindFlags, TARGET_NOTE, targetFlags, targetFrom } from './fuzz-flags.js';
import { countText, print } from './output.js';
import { schemaFlags, schemaFrom } from './schema-flags.js';

/** On demand, since the code for schemas takes a while to load. */
const library = (): Promise<typeof Fuzz> => import('../../entries/fuzz.js');

type Finding = Omit<Fuzz.FuzzResult, 'failed'>;

const SHOWN_CHANGES = 8;

const DUTIES = {
  accept: 'must be accepted',
  refuse: 'must be refused',
  either: 'may be accepted or refused',
};

function findingText({
  case: { name, description, verdict, bytes, method },
  outcome,
  detail,
  changes,
}: Finding): string {
  const more = changes.length > SHOWN_CHANGES ? [`and ${changes.length - SHOWN_CHANGES} more`] : [];
  const changed = [...changes.slice(0, SHOWN_CHANGES), ...more].join('; ');
  return [
    `${outcome}: ${printable(name)} (${countText(bytes.length, 'byte')})`,
    `  ${printable(description)}; it ${DUTIES[verdict]}`,
    ...(changed ? [`  in ${printable(method)}, ${changed}`] : []),
    ...(detail ? [`  ${detail}`] : []),
  ].join('\n');
}

function findingJson({ case: { name, description, verdict, method, bytes }, ...rest }: Finding): object {
  return { name, description, verdict, method, size: bytes.length, ...rest };
}

function printFailure(failure: Fuzz.FuzzFailure): void {
  print(findingText(failure));
  if (!failure.repeats) print('  it did not happen a second time, so an earlier case may be to blame');
  print(`  saved as ${printable(failure.file ?? '')}\n`);
}

function summaryText(summary: Fuzz.FuzzSummary): string {
  const { cases, failed, skipped, seed, seconds, stoppedBy, outcomes } = summary;
  const counts = Object.entries(outcomes)
    .filter(([outcome, count]) => outcome !== 'differed' || count > 0)
    .map(([outcome, count]) => `${count} ${outcome}`);
  return [
    `${countText(cases, 'case')} from seed ${seed} in ${seconds.toFixed(1)} s${stoppedBy === 'time' ? ', when --duration ran out' : ''}`,
    counts.join(', '),
    ...(skipped > 0 ? [`${skipped} skipped, since one like them had already hung or crashed it`] : []),
    `${cases - failed} passed, ${failed} failed`,
  ].join('\n');
}

const list = command({
  name: 'fuzz list',
  summary: 'List the kinds of fuzz case, and whether a correct server accepts each',
  operands: [],
  flags: kindFlags,
  examples: [['List the cases for your own service.', 'fuzz list --proto search.proto']],
  async run(_, values) {
    const mutations = (await library()).listMutations(await caseOptionsFrom(values));
    print(columns(mutations.map(({ name, verdict, description }) => [name, `${verdict}  ${description}`])));
  },
});

const corpus = command({
  name: 'fuzz corpus',
  summary: 'Write fuzz cases and a dictionary for libFuzzer or AFL++',
  operands: [],
  flags: { output: { ...outputFlag('the folder to write (required)'), value: 'DIR' }, ...caseFlags },
  examples: [['Write 500 cases to the folder corpus.', 'fuzz corpus -o corpus --count 500']],
  async run(_, values) {
    const written = await (await library()).writeCorpus(values.output, await caseOptionsFrom(values));
    const rows = (['cases', 'dictionary', 'index'] as const).map(
      (part) => [part, printable(written[part])] as const,
    );
    print(`wrote ${countText(written.count, 'case')}\n${columns(rows)}`);
  },
});

const run = command({
  name: 'fuzz run',
  summary: 'Start a server and fuzz it, compare two servers, or fuzz a decoder',
  operands: ['[COMMAND]...'],
  flags: {
    ...targetFlags,
    duration: durationFlag('stop after this long (default 60s)'),
    output: { ...pathFlag('where failures are saved (default fuzz-failures)'), value: 'DIR', short: 'o' },
    ...caseFlags,
  },
  notes: TARGET_NOTE,
  examples: [
    [
      'Fuzz your server for a minute, starting from one valid request.',
      'fuzz run --proto search.proto --example rank.json -- node server.js --port {port}',
    ],
  ],
  async run(words, values) {
    const cases = await caseOptionsFrom(values);
    const [target, options] = await targetFrom(words, values);
    const { runFuzz } = await library();
    const summary = await runFuzz(target, {
      ...cases,
      ...options,
      durationMs: values.duration,
      failuresDir: values.output ?? 'fuzz-failures',
      onFailure: values.json ? undefined : printFailure,
    });
    if (values.json) print(jsonText({ ...summary, failures: summary.failures.map(findingJson) }));
    else print(summaryText(summary));
    if (summary.failed > 0) throw new ReportedFailure();
  },
});

const replay = command({
  name: 'fuzz replay',
  summary: 'Run a saved failure again, against a server or a decoder',
  operands: ['FILE', '[COMMAND]...'],
  flags: {
    ...targetFlags,
    ...schemaFlags,
    proto: listFlag('FILE', "with --versus: the schema by which the two servers' replies are compared"),
  },
  notes: TARGET_NOTE,
  examples: [
    [
      'Check that a bug has been fixed.',
      'fuzz replay fuzz-failures/errored-input.at-limit-32748ba7.json -- node server.js --port {port}',
    ],
  ],
  async run([file = '', ...words], values) {
    const [target, options] = await targetFrom(words, values);
    const result = await (
      await library()
    ).replayFailure(target, file, { ...options, schema: await schemaFrom(values) });
    if (values.json) print(jsonText(findingJson(result)));
    else print(`${findingText(result)}\n${result.failed ? 'it still fails' : 'it passes'}`);
    if (result.failed) throw new ReportedFailure();
  },
});

export const fuzzCommands = [list, corpus, run, replay];
