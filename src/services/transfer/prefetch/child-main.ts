// What a source's worker or process runs. Its argument is its parent's address, and its first message says what to load.
import { ignore } from '../../../core/abort.js';
import { checkFunction } from '../../../core/checks.js';
import { parseFields } from '../faults.js';
import { connect } from '../pipe/connect.js';
import { unpackItem } from './items.js';
import { serveSource } from './over-pipe.js';
import type { SourceContext, SourceFunction } from './source.js';

/** How long a source that is at work gets to finish once its parent has gone. */
const LINGER_MS = 5000;

// Ctrl-C reaches the whole process group, and it is the parent's to act on.
process.on('SIGINT', ignore);

const pipe = connect(process.argv[2] ?? '', { shares: false });
void pipe.ended.then(() => setTimeout(() => process.exit(1), LINGER_MS).unref());
const { metadata, tensors } = await pipe.receive();
const order = parseFields(metadata, Infinity);
const data = unpackItem(order.data, tensors);

await serveSource(pipe, async (context) => {
  const loaded = (await import(String(order.module))) as {
    default: (context: SourceContext, data: unknown) => ReturnType<SourceFunction>;
  };
  checkFunction("the module's default export", loaded.default);
  return loaded.default(context, data);
}).catch(ignore);
// Whatever the module has left open must not keep it running.
process.exit();
