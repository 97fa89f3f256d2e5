import { asError } from '../../core/errors.js';
import { typeText } from '../../core/tensor/shape.js';
import { jsonText, printable, show } from '../../core/text.js';
import type { ModelInfo } from '../../services/store/client/client.js';
import { DEFAULT_MODEL, type VersionInfo } from '../../services/store/manifest.js';
import { ADDRESS_NOTE, protocolFlags } from './client-flags.js';
import { command } from './command.js';
import { switchFlag } from './flags.js';
import { countText, printPaced, sizeText } from './output.js';
import { explained, modelFlag, versionFlag, withStore } from './store-flags.js';

/** A longer cell pushes the rest of its own row along. */
const MAX_WIDTH = 80;

function table(rows: readonly (readonly string[])[]): string[] {
  const widths = rows.reduce<number[]>(
    (most, row) => row.map((cell, at) => Math.min(MAX_WIDTH, Math.max(cell.length, most[at] ?? 0))),
    [],
  );
  return rows.map((row) =>
    row
      .map((cell, at) => cell.padEnd(widths[at] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}

function versionRow({ model, version, tensorCount, byteLength, committedAt }: VersionInfo): string[] {
  return [
    printable(model),
    `version ${version}`,
    countText(tensorCount, 'tensor'),
    sizeText(byteLength),
    committedAt.toISOString(),
  ];
}

function modelLines(info: ModelInfo): string[] {
  const tensors = info.tensors.map(({ name, dtype, shape, byteLength, rowIds }) => [
    `  ${printable(name)}`,
    typeText(dtype, shape) + (rowIds ? ` selected rows of ${rowIds.height}` : ''),
    sizeText(byteLength),
  ]);
  const metadata = Array.from(info.metadata, ([key, value]) => `  metadata ${show(key)}: ${show(value)}`);
  return [versionRow(info).join('  '), ...metadata, ...table(tensors)];
}

function modelJson({ metadata, tensors, ...version }: ModelInfo): object {
  const plain = tensors.map(({ rowIds, ...tensor }) => ({ ...tensor, height: rowIds?.height.toString() }));
  return { ...version, metadata: Object.fromEntries(metadata), tensors: plain };
}

export const ls = command({
  name: 'ls',
  summary: "List a store's models, or one model's tensors",
  operands: ['ADDRESS', '[NAME]...'],
  flags: {
    model: modelFlag(`list this model's metadata and tensors; "${DEFAULT_MODEL}" has Fluid's variables`),
    version: versionFlag('the version to list (default: the latest)'),
    json: switchFlag('print JSON'),
    ...protocolFlags,
  },
  notes: `${ADDRESS_NOTE}\nNAME selects tensors, and * in it stands for any characters. If ADDRESS has several servers, the first that answers is listed.`,
  examples: [['List the tensors of the model gpt2.', 'ls 127.0.0.1:8000 --model gpt2']],
  run: ([address = '', ...given], values) =>
    withStore(address, values, async (client) => {
      const { model, version, json } = values;
      const names = given.length > 0 ? given : undefined;
      const listing =
        (model ?? version ?? names) === undefined
          ? client.list().then((all) => (json ? [jsonText(all)] : table(all.map(versionRow))))
          : client
              .describe(model ?? DEFAULT_MODEL, { version, names })
              .then((info) => (json ? [jsonText(modelJson(info))] : modelLines(info)));
      const lines = await listing.catch((thrown: unknown) =>
        Promise.reject(explained(asError(thrown), 'and only a store can be listed')),
      );
      if (lines.length > 0) await printPaced(lines.join('\n'));
    }),
});
