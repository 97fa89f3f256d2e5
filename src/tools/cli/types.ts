import { IOBuf } from '../../core/buffer/iobuf.js';
import { TensorwireError } from '../../core/errors.js';
import { writeAtomically } from '../../files/atomic-write.js';
import { command, UsageError } from './command.js';
import { pathFlag, switchFlag } from './flags.js';
import { importPathFlag } from './schema-flags.js';

export const types = command({
  name: 'types',
  summary: 'Write TypeScript declarations for the messages and services of .proto files or descriptor sets',
  operands: ['FILE...'],
  flags: {
    output: { ...pathFlag('the file to write, such as echo.d.ts (default: standard output)'), short: 'o' },
    'import-path': importPathFlag,
    'keep-case': switchFlag("keep the schema's field names, for use with keepCase"),
    embed: switchFlag('also export the schema as `descriptors`, so that a bundle needs no .proto file'),
  },
  notes: `Pass the declared Types to loadProto, as in loadProto<Types>("echo.proto").
With --embed the output is a module, for loadProto<Types>(descriptors). A .js or .mjs file gets no declarations.`,
  examples: [
    ['Write the declarations for echo.proto.', 'types echo.proto -o echo.d.ts'],
    ['Write a module that has the schema too, for a bundled program.', 'types echo.proto --embed -o echo.ts'],
  ],
  async run(paths, { output = '-', 'import-path': includeDirs, 'keep-case': keepCase, embed }) {
    if (embed && /\.(d\.[cm]?ts|cjs)$/.test(output))
      throw new UsageError(
        '--embed writes an ES module, so --output must name a .ts, .mts, .js or .mjs file',
      );
    const [{ loadProto }, { declarationsOf, embeddingOf }] = await Promise.all([
      import('../../schema/schema.js'),
      import('../../schema/declarations.js'),
    ]);
    const schema = loadProto(paths, { includeDirs, keepCase });
    if (schema.types.size === 0)
      throw new TensorwireError('BAD_FILE', `${paths.join(', ')}: no message is declared`);
    const parts = embed && /\.m?js$/.test(output) ? [] : [declarationsOf(schema)];
    if (embed) parts.push(embeddingOf(schema));
    await writeAtomically(output, [new IOBuf().appendCopy(parts.join('\n'))]);
  },
});
