// A source at the other end of a pipe. Requests are JSON: `start` with the context, `next`, and `end`. Each gets one
// reply, in order: `{ item }`, `{ done }` or `{ error }`.
import { ignore } from '../../../core/abort.js';
import { checkFunction, checkInteger, invalid } from '../../../core/checks.js';
import { asError, ERROR_CODES, fieldError, inContext, TensorwireError } from '../../../core/errors.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { printable, show } from '../../../core/text.js';
import { Channel } from '../../../rpc/client/channel.js';
import { parseFields, type Fields } from '../faults.js';
import { connect, type ConnectOptions } from '../pipe/connect.js';
import { Pipe } from '../pipe/pipe.js';
import { disposeItem, packItem, unpackItem } from './items.js';
import { iteratorOf, type ManagedSource, type SourceContext, type SourceFunction } from './source.js';

const MAX_TEXT = 16 * 1024;
const BUILT_IN = [TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError];

function errorFields(thrown: unknown): Fields {
  if (!(thrown instanceof Error)) return { message: show(thrown) };
  const { name, message, stack, code } = thrown as NodeJS.ErrnoException;
  return {
    name,
    message: message.slice(0, MAX_TEXT),
    stack: stack?.slice(0, MAX_TEXT),
    code: typeof code === 'string' ? code : undefined,
  };
}

/** The source's exception again: its built-in class or its name, its code and its stack; and which `source` it was. */
function errorFrom(given: unknown, source: number): Error {
  const text = (key: string): string | undefined => {
    const value: unknown = Reflect.get(Object(given) as object, key);
    return typeof value === 'string' ? value.replace(/[^\n]+/g, (line) => printable(line)) : undefined;
  };
  const [name = 'Error', message = '', code, stack] = ['name', 'message', 'code', 'stack'].map(text);
  const own = name === 'TensorwireError' ? ERROR_CODES.find((known) => known === code) : undefined;
  const error = own
    ? new TensorwireError(own, message)
    : new (BUILT_IN.find((type) => type.name === name) ?? Error)(message);
  return Object.assign(
    error,
    error.name !== name && { name },
    { source, ...(code && { code }) },
    stack && { stack },
  );
}

/** `open` gives the pipe when it is first needed. `lost` explains a pipe that has failed. */
export function sourceOver<T>(
  open: () => Promise<Pipe>,
  close: ManagedSource['close'],
  lost: (error: TensorwireError) => Promise<TensorwireError> | TensorwireError = (error) => error,
): ManagedSource<T> {
  const exchange = async (request: Fields, index: number): Promise<{ item: T } | undefined> => {
    let reply: Fields;
    let tensors: Tensor[];
    try {
      const pipe = await open();
      const [, message] = await Promise.all([
        pipe.write({ metadata: JSON.stringify(request) }),
        pipe.receive(),
      ]);
      [reply, tensors] = [parseFields(message.metadata, Infinity), message.tensors];
    } catch (thrown) {
      const error = await lost(asError(thrown));
      const code = error.code === 'CLOSED' ? 'CONNECTION' : error.code;
      throw Object.assign(inContext(`source ${index} is gone`, error, { code }), { source: index });
    }
    if ('error' in reply) throw errorFrom(reply.error, index);
    return 'item' in reply ? { item: unpackItem(reply.item, tensors) as T } : undefined;
  };
  async function* items({ signal, ...context }: SourceContext): AsyncGenerator<T, void, void> {
    // Sent at once and not after the outstanding reply, so that the source's own signal fires.
    let ending: Promise<unknown> | undefined;
    const end = (): void => void (ending = exchange({ op: 'end' }, context.index)).catch(ignore);
    signal.addEventListener('abort', end, { once: true });
    let failed = false;
    try {
      let reply = await exchange({ op: 'start', ...context }, context.index);
      for (; reply; reply = await exchange({ op: 'next' }, context.index)) yield reply.item;
    } catch (thrown) {
      failed = true;
      throw thrown;
    } finally {
      signal.removeEventListener('abort', end);
      await (failed ? ending?.catch(ignore) : ending);
    }
  }
  return { items, discard: disposeItem, close };
}

/** Makes a source of what `serveSource` serves at an address, over a channel or on a pipe. It takes over the pipe. */
export function pipeSource<T = unknown>(
  target: Pipe | Channel | string,
  options: ConnectOptions = {},
): ManagedSource<T> {
  if (typeof target !== 'string' && !(target instanceof Pipe) && !(target instanceof Channel))
    throw invalid('target', target, 'it must be a Pipe, a Channel or an address');
  let pipe = target instanceof Pipe ? target : undefined;
  return sourceOver(
    () => Promise.resolve((pipe ??= connect(target as Channel | string, options))),
    (signal) => pipe?.close({ signal }).catch(ignore),
  );
}

function contextOf(request: Fields, signal: AbortSignal): SourceContext {
  const [index, count, epoch, seed] = ['index', 'count', 'epoch', 'seed'].map((key) =>
    checkInteger(key, request[key]),
  ) as [number, number, number, number];
  return { index, count, epoch, seed, signal };
}

/** Runs a source for the `pipeSource` at the other end. It resolves when that closes the pipe, and rejects if it fails. */
export async function serveSource(pipe: Pipe, source: SourceFunction): Promise<void> {
  checkFunction('source', source);
  let iterator: AsyncGenerator<unknown, void, void> | undefined;
  let epoch = new AbortController();
  const replyTo = async (request: Fields, signal: AbortSignal, tensors: Tensor[]): Promise<Fields> => {
    if (request.op !== 'next') await iterator?.return();
    if (request.op === 'start') {
      iterator = undefined;
      iterator = await iteratorOf(source, contextOf(request, signal));
    }
    const step = await iterator?.next();
    return step?.done === false ? { item: packItem(step.value, tensors) } : { done: true };
  };
  const answer = async (request: Fields, signal: AbortSignal): Promise<void> => {
    const tensors: Tensor[] = [];
    try {
      await pipe.write({ metadata: JSON.stringify(await replyTo(request, signal, tensors)), tensors });
    } catch (thrown) {
      await pipe.write({ metadata: JSON.stringify({ error: errorFields(thrown) }) }).catch(ignore);
    }
  };
  const answers: Promise<void>[] = [];
  try {
    for await (const { metadata } of pipe) {
      const request = parseFields(metadata);
      if (!['start', 'next', 'end'].includes(request.op as string))
        throw fieldError('BAD_MESSAGE', 'op', request.op, 'it must be start, next or end');
      if (request.op !== 'next') epoch.abort();
      const { signal } = request.op === 'start' ? (epoch = new AbortController()) : epoch;
      answers.push((answers.at(-1) ?? Promise.resolve()).then(() => answer(request, signal)));
      // Only an `end` follows a request that is unanswered.
      if (answers.length > 1) await answers.shift();
    }
  } finally {
    epoch.abort();
    await pipe.close({ flush: false });
    await answers.at(-1);
    await iterator?.return();
  }
}
