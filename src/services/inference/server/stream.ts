// One stream of requests, for any models. They run side by side, and their replies go in the order in which they are ready.
import { EventEmitter, once, setMaxListeners } from 'node:events';
import { onAbort } from '../../../core/abort.js';
import type { TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { handlerError } from '../../../rpc/server/faults.js';
import type { ServerCall, StreamItem } from '../../../rpc/server/server-call.js';
import { BytesTensor } from '../bytes-tensor.js';
import { FAILS_STREAM, IS_FINAL, WANTS_EMPTY_FINAL, type Inference } from '../messages.js';
import { replyOf, runOptionsOf, type Repository } from './repository.js';

/** No more requests are read while those that are running reach one of these, since a server counts only a stream's newest. */
const MAX_RUNNING = 256;
const MAX_RUNNING_BYTES = 16 * 1024 * 1024;
/** About what the view of one string takes. */
const STRING_COST = 128;

const marked = (reply: Inference, isFinal: boolean): Inference => ({
  ...reply,
  parameters: { ...reply.parameters, [IS_FINAL]: isFinal },
});

function bytesOf({ tensors, parameters, id }: Inference): number {
  let bytes = id.length + Object.entries(parameters).flat().join().length;
  for (const value of tensors.values())
    bytes +=
      value instanceof BytesTensor
        ? value.values.reduce((sum, { length }) => sum + STRING_COST + length, 0)
        : value.byteLength;
  return bytes;
}

async function* repliesTo(
  request: Inference,
  models: Repository,
  signal: AbortSignal,
): AsyncGenerator<Inference> {
  const model = models.get({ name: request.model, version: request.version });
  if (!model.decoupled) {
    yield marked(await models.infer(request, signal), true);
    return;
  }
  for await (const result of model.replies(request.tensors, runOptionsOf(request, signal)))
    yield marked(replyOf(model, request.id, result), false);
  if (request.parameters[WANTS_EMPTY_FINAL] === true)
    yield marked(replyOf(model, request.id, { outputs: new Map(), parameters: {} }), true);
}

/** `report` hears each failure that the stream outlives. */
export async function* serveStream(
  call: ServerCall<Inference>,
  models: Repository,
  report: (error: TensorwireError) => void,
): AsyncGenerator<StreamItem> {
  const over = new AbortController();
  const { signal } = over;
  const changes = new EventEmitter();
  setMaxListeners(0, signal);
  const changed = (): Promise<unknown> => once(changes, 'change');
  /** A model goes on only once its reply has been written, so a client that reads slowly holds it up. */
  const ready: { readonly message: Inference; readonly written: () => void }[] = [];
  const state = {
    reading: true,
    running: 0,
    bytes: 0,
    failure: undefined as { readonly thrown: unknown } | undefined,
  };
  const update = (change: Partial<typeof state>): void => {
    Object.assign(state, change);
    changes.emit('change');
  };
  const fail = (thrown: unknown): void => {
    update({ failure: state.failure ?? { thrown } });
  };
  const send = (message: Inference): Promise<void> =>
    new Promise((written) => {
      if (signal.aborted) written();
      else ready.push({ message, written });
      update({});
    });

  async function answer(request: Inference): Promise<void> {
    const bytes = bytesOf(request);
    update({ running: state.running + 1, bytes: state.bytes + bytes });
    try {
      for await (const reply of repliesTo(request, models, signal)) {
        await send(reply);
        if (signal.aborted) break;
      }
    } catch (thrown) {
      if (call.userFields.get(FAILS_STREAM) === 'true') {
        fail(thrown);
      } else {
        const error = handlerError(thrown, signal.aborted ? RpcCode.ECANCELED : call.abandonedWith);
        const { model, version, id } = request;
        report(error);
        await send(
          marked(
            {
              model,
              version,
              id,
              parameters: {},
              tensors: new Map(),
              errorText: error.errorText || 'the model failed',
            },
            true,
          ),
        );
      }
    }
    update({ running: state.running - 1, bytes: state.bytes - bytes });
  }

  async function read(): Promise<void> {
    for await (const { message } of call.requests) {
      if (signal.aborted) return;
      void answer(message);
      while (state.running >= MAX_RUNNING || state.bytes >= MAX_RUNNING_BYTES) await changed();
    }
  }

  const stopListening = onAbort(call.signal, ({ reason }) => {
    fail(reason);
  });
  read().then(() => {
    update({ reading: false });
  }, fail);
  try {
    while (ready.length > 0 || state.failure || state.reading || state.running > 0) {
      const [next] = ready;
      if (next) yield { message: next.message };
      else if (state.failure) throw state.failure.thrown;
      else await changed();
      if (next) ready.shift()?.written();
    }
  } finally {
    stopListening();
    over.abort();
    for (const { written } of ready.splice(0)) written();
  }
}
