// The methods of Fluid's SendRecvService.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { invalid } from '../../../core/checks.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import type { VariableLike } from '../../../core/tensor/variable.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import type { Packed } from '../../../schema/payload/raw.js';
import type { Codec, MethodName } from '../../../schema/service.js';
import { fluidReader, voidReader } from '../codec/fluid-decode.js';
import {
  encodeFluid,
  encodeRowSelection,
  type EncodeOptions,
  type RowSelection,
} from '../codec/fluid-encode.js';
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
  return { ...dialect(encode, readerFor), destinationsOf: (into: TensorLike) => Tensor.from(into) };
}

const VOID = dialect(packNothing, () => voidReader);
const REQUEST = fluidDialect(() => fluidReader(false));
export const FETCHED = fluidDialect(({ strictLod }) => fluidReader(strictLod));

const named = (method: string): MethodName => ({ service: FLUID_SERVICE, method });

export const SEND = paddleMethod(SEND_VARIABLE, REQUEST, VOID);
export const GET = paddleMethod(GET_VARIABLE, REQUEST, FETCHED, true);
/** Fluid sends its fetch barrier as a fetch, but a server counts it, so it must not run twice. */
export const GET_AS_BARRIER = paddleMethod(GET_VARIABLE, REQUEST, FETCHED);
export const GET_NO_BARRIER = paddleMethod(named('GetVariableNoBarrier'), REQUEST, FETCHED, true);
export const PREFETCH = paddleMethod(named('PrefetchVariable'), REQUEST, FETCHED, true);
export const CHECKPOINT_NOTIFY = paddleMethod(named('CheckpointNotify'), REQUEST, VOID);
