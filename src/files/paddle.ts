// Files of Paddle's tensor streams: one variable, or a .pdiparams, which is dense streams in the order of their names.
import { basename } from 'node:path';
import { IOBuf } from '../core/buffer/iobuf.js';
import { asError } from '../core/errors.js';
import { built } from '../core/protobuf/parts.js';
import type { Variable } from '../core/tensor/variable.js';
import { byCodePoint, show } from '../core/text.js';
import { nameFromPath, type Contents } from './entry.js';
import { cannotHold, onlyVariable } from './format-limits.js';
import { parameterNames, programPaths } from './paddle-program.js';
import { appendStream, scanDense, scanSelectedRows, type Unnamed } from './paddle-stream.js';
import type { Source } from './source.js';

/** Every stream starts with version 0. */
export function isPaddleStream(start: Buffer): boolean {
  return start.length >= 4 && start.readUInt32LE() === 0;
}

async function scanAllDense(source: Source): Promise<Unnamed[]> {
  const found: Unnamed[] = [];
  for (const cursor = source.at(0); cursor.remaining > 0;) found.push(await scanDense(source, cursor));
  return found;
}

/** Nothing marks a stream's kind, so both readings are tried; if neither holds, the one that got further is told. */
async function scanEither(source: Source): Promise<Unnamed[]> {
  try {
    return await scanAllDense(source);
  } catch (asDense) {
    try {
      const cursor = source.at(0);
      const rows = await scanSelectedRows(source, cursor);
      cursor.expectEnd('the selected rows');
      return [rows];
    } catch (asRows) {
      // With a count of 0 the two start alike, and a tensor with no LoD is far likelier than a selection of no rows.
      const count = await source.at(4).read('the count', Math.min(8, source.at(4).remaining));
      throw count.some(Boolean) && (asError(asRows).offset ?? 0) > (asError(asDense).offset ?? 0)
        ? asRows
        : asDense;
    }
  }
}

export async function readPaddle(
  source: Source,
): Promise<Contents & { format: 'paddle-tensor' | 'pdiparams' }> {
  const { path } = source;
  const found = await scanEither(source);
  const stem = nameFromPath(path);
  if (found.length === 1 && !/\.pdiparams$|(^|\/)__params__$/i.test(path)) {
    return { format: 'paddle-tensor', entries: found.map((entry) => ({ name: stem, ...entry })) };
  }
  const names = await parameterNames(path, found);
  const entries = found.map((entry, index) => ({ name: names?.[index] ?? `${stem}.${index}`, ...entry }));
  const beside = programPaths(path).map((program) => basename(program));
  const warning = `with no ${beside.join(' or ')} beside it to name its tensors, they are numbered from ${show(`${stem}.0`)}`;
  return { format: 'pdiparams', entries, warnings: names || found.length === 0 ? [] : [warning] };
}

function streamsOf(format: string, variables: Iterable<[string, Variable]>, denseOnly: boolean): IOBuf {
  return built(new IOBuf(), (out) => {
    for (const [name, variable] of variables) {
      if (variable.kind === 'nccl-id') throw cannotHold(format, name, 'is an NCCL id');
      if (variable.kind === 'selected-rows' && denseOnly) throw cannotHold(format, name, 'is a SelectedRows');
      appendStream(out, variable);
    }
  });
}

export function writePaddleTensor(variables: ReadonlyMap<string, Variable>): IOBuf {
  return streamsOf('a Paddle tensor stream', [onlyVariable('a Paddle tensor stream', variables)], false);
}

/** The file keeps no names, so beside a program it must have that program's, or it would be read under others. */
export async function writePdiparams(variables: ReadonlyMap<string, Variable>, path: string): Promise<IOBuf> {
  const sorted = [...variables].sort(([a], [b]) => byCodePoint(a, b));
  const tensors = sorted.map(([, variable]) => (variable.kind === 'dense' ? variable : { shape: [] }));
  const names = await parameterNames(path, tensors);
  const [stranger] = sorted.find(([name], index) => names && name !== names[index]) ?? [];
  if (stranger !== undefined)
    throw cannotHold('.pdiparams', stranger, 'would be read under another name by the program beside it');
  return streamsOf('.pdiparams', sorted, true);
}
