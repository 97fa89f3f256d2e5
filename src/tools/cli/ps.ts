import { numberText } from '../../core/tensor/values.js';
import { jsonText, printable, show } from '../../core/text.js';
import { writeTensors } from '../../files/tensor-file.js';
import { PsClient } from '../../services/paddle/ps/client.js';
import { parsePsConfig, type PsTable } from '../../services/paddle/ps/tables.js';
import { channelFlags, clientFrom } from './client-flags.js';
import { columns, command, UsageError } from './command.js';
import { formatFlag, pathFlag, switchFlag } from './flags.js';
import { parsedFile, tableOf } from './inputs.js';
import { countText, print, summarise } from './output.js';

function keysIn(words: readonly string[]): bigint[] {
  const keys = words.flatMap((word) => word.split(/[\s,]+/)).filter(Boolean);
  if (keys.length === 0) throw new UsageError('missing KEY');
  return keys.map((key) => {
    if (/^(\d{1,20}|0x[\da-f]{1,16})$/i.test(key) && BigInt(key) < 2n ** 64n) return BigInt(key);
    throw new UsageError(`the key ${show(key)} is not an integer from 0 to 2^64 - 1`);
  });
}

function tableText(table: PsTable): string {
  const size =
    'width' in table ? `, rows of ${table.width}` : 'size' in table ? `, ${table.size} values` : '';
  return `${table.kind}${size}${table.name ? `: ${printable(table.name)}` : ''}`;
}

async function printStatistics(
  client: PsClient,
  addresses: readonly string[],
  table: number | string,
  json: boolean,
): Promise<void> {
  const statistics = await client.statistics(table);
  const rows = [...statistics.servers, statistics].map(({ keys, keysWithEmbedx }, rank): [string, string] => [
    addresses[rank] ?? 'all',
    `${keys} keys, ${keysWithEmbedx} with embedx`,
  ]);
  print(json ? jsonText(statistics) : columns(rows));
}

export const ps = command({
  name: 'ps',
  summary: "Look rows up in Paddle's parameter servers, or show a table's statistics",
  operands: ['SERVERS', 'ACTION', '[TABLE]', '[KEY]...'],
  flags: {
    config: pathFlag("a server's text configuration, or the log in which it printed that (required)"),
    json: switchFlag('print JSON'),
    output: { ...pathFlag('for lookup: save the rows to this tensor file'), short: 'o' },
    format: formatFlag,
    ...channelFlags,
  },
  notes: `SERVERS is every HOST:PORT in the order of their ranks, with commas between. TABLE is an id or a name.
ACTION is "lookup TABLE KEY...", "stats TABLE" or "tables".`,
  examples: [
    [
      'Print the rows that table 0 has for the keys 7 and 42.',
      'ps 10.0.0.1:8000,10.0.0.2:8000 lookup 0 7 42 --config server.prototxt',
    ],
  ],
  async run([servers = '', action = '', table, ...words], values) {
    const { config, json, output, format } = values;
    if (!['lookup', 'stats', 'tables'].includes(action))
      throw new UsageError(`the action is ${show(action)}; it must be "lookup", "stats" or "tables"`);
    if (config === undefined) throw new UsageError("--config is required: it names a server's configuration");
    const [tables, addresses] = [parsedFile(config, parsePsConfig), servers.split(',')];
    if (action === 'tables') {
      print(json ? jsonText(tables) : columns(tables.map((each) => [String(each.id), tableText(each)])));
      return;
    }
    if (table === undefined) throw new UsageError('missing TABLE');
    const client = clientFrom(
      values,
      (options) => new PsClient(addresses, { ...options, timeoutMs: options.timeoutMs ?? 60_000, tables }),
    );
    try {
      if (action === 'stats') {
        await printStatistics(client, addresses, tableOf(table), json);
        return;
      }
      const keys = keysIn(words);
      const rows = await client.pullSparse(tableOf(table), keys);
      if (output !== undefined) {
        await writeTensors(output, { rows }, { format });
        summarise(output, `saved ${countText(keys.length, 'row')}`);
        return;
      }
      const width = rows.size / keys.length;
      for (const [index, key] of keys.entries()) {
        const row = Array.from(rows.data.subarray(index * width, (index + 1) * width), (value) =>
          numberText('float32', value),
        );
        print(
          json
            ? jsonText({ key, row: row.map((text) => (Number.isFinite(Number(text)) ? Number(text) : text)) })
            : `${key}: [${row.join(', ')}]`,
        );
      }
    } finally {
      client.close();
    }
  },
});
