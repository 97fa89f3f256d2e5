// The methods of Fluid's SendRecvService.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { invalid } from '../../../core/checks.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import type { VariableLike } from '../../../core/tensor/variable.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import type { Packed } from '../../../schema/payload/raw.js';
import type { Codec, Method, MethodName } from '../../../schema/service.js';
import { fluidReader, voidReader } from '../codec/fluid-decode.js';
import {
  encodeFluid,
  encodeRowSelection,
  type EncodeOptions,
  type RowSelection,
} from '../codec/fluid-encode.js';
import { FLUID_FORM } from '../codec/fluid-inline.js';
import { dialect, paddleMethod } from '../dialect.js';
import { FLUID_SERVICE, GET_VARIABLE, SEND_VARIABLE } from '../services.js';

/** With no `value` and no `selection` it is a name alone: a barrier, or a fetch. */
export interface FluidMessage extends EncodeOptions {
  readonly name: string;
  readonly value?: VariableLike;
  readonly selection?: RowSelection;
}

/** The reply that holds nothing, which is also how Paddle answers a name that it lacks. */
export const EMPTY_REPLY = { message: { name: '' } };

const packNothing = (): Packed => ({ message: NO_BYTES, attachment: new IOBuf() });

function encode(message: FluidMessage): Packed {
  if (message === EMPTY_REPLY.message) return packNothing();
  const { name, value, selection } = message;
  if (selection) return encodeRowSelection(name, selection, message);
  if (value === undefined && 'value' in message)
    throw invalid('variable', value, 'to send a name alone, use notify');
  return encodeFluid(name, value, message);
}

/** A variable in a request or a reply. A call's `into` is the one tensor that it fills. */
export function fluidDialect<Output>(
  readerFor: (request: FluidMessage) => PayloadReader<Output>,
): Codec<Output, FluidMessage> {
  return {
    ...dialect(encode, readerFor),
    form: FLUID_FORM,
    destinationsOf: (into: TensorLike) => Tensor.from(into),
  };
}

const VOID = dialect(packNothing, () => voidReader);
const REQUEST = fluidDialect(() => fluidReader(false));
export const FETCHED = fluidDialect(({ strictLod }) => fluidReader(strictLod));

const named = (method: string): MethodName => ({ service: FLUID_SERVICE, method });

/** Over gRPC, Paddle's server sends no message at all for a fetch barrier or a name that it lacks. */
function fluidMethod<Response>(
  name: MethodName,
  response: Response,
  idempotent = false,
): Method<typeof REQUEST, Response> {
  return { ...paddleMethod(name, REQUEST, response, idempotent), mayOmitReply: true };
}

export const SEND = fluidMethod(SEND_VARIABLE, VOID);
export const GET = fluidMethod(GET_VARIABLE, FETCHED, true);
/** Fluid sends its fetch barrier as a fetch, but a server counts it, so it must not run twice. */
export const GET_AS_BARRIER = fluidMethod(GET_VARIABLE, FETCHED);
export const GET_NO_BARRIER = fluidMethod(named('GetVariableNoBarrier'), FETCHED, true);
export const PREFETCH = fluidMethod(named('PrefetchVariable'), FETCHED, true);
export const CHECKPOINT_NOTIFY = fluidMethod(named('CheckpointNotify'), VOID);
