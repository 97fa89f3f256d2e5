// What the calls and replies of Paddle's services hold.
import { asBuffer } from '../../core/buffer/bytes.js';
import { asError, type TensorwireError } from '../../core/errors.js';
import type { Variable } from '../../core/tensor/variable.js';
import type { RpcFrame } from '../../protocol/baidu-std/wire/frame-parser.js';
import type { RequestMeta } from '../../protocol/meta.js';
import { decodeWith } from '../../schema/payload/raw.js';
import { decodeVariable } from '../../services/paddle/codec/fluid-decode.js';
import { ROWS_TAG, VALUES_TAG } from '../../services/paddle/codec/fluid-record.js';
import { decodeVariables } from '../../services/paddle/codec/multi-variable.js';
import { servingReplyReader, servingRequestReader } from '../../services/paddle/codec/serving.js';
import {
  isStrings,
  type ServingTensor,
  type StringTensor,
} from '../../services/paddle/codec/serving-tensor.js';
import {
  FLUID_SERVICE,
  isService,
  PS_COMMAND,
  PS_SERVICE,
  SEND_AND_RECV,
  SERVING_SERVICE,
} from '../../services/paddle/services.js';
import { capturedReplyReader, decodePsCommand, type CapturedCommand } from './ps-commands.js';

export type Captured = Variable | StringTensor;

export interface Contents {
  /** The taker disposes of these. */
  readonly variables: readonly (readonly [string, Captured])[];
  /** The name in a Fluid message that has no tensor: a fetch, or a barrier. */
  readonly varname?: string;
  /** What the message says besides its tensors, as a value for JSON. */
  readonly json?: unknown;
  /** Why the payload, or some of it, could not be read. */
  readonly error?: TensorwireError | undefined;
}

export const isVariable = (value: Captured): value is Variable => !('type' in value && isStrings(value));

/** A reply's shape depends on the command that it answers. */
const commands = new WeakMap<RequestMeta, CapturedCommand>();

/** With its call unknown, a reply is taken for Fluid's only if its attachment starts with a record that fits. */
function startsWithRecord({ attachment }: RpcFrame): boolean {
  const header = asBuffer(attachment.toBytes(0, 12));
  return (
    header.length === 12 &&
    [VALUES_TAG, ROWS_TAG].includes(header.readInt32LE()) &&
    header.readBigUInt64LE(4) < attachment.length
  );
}

const byAlias = (tensors: readonly ServingTensor[]): [string, Captured][] =>
  tensors.map(({ alias, value }) => [alias, value]);

function readServing({ meta, message, attachment }: RpcFrame): Contents {
  if (meta.request) {
    const { tensors, ...json } = decodeWith(servingRequestReader, message, attachment);
    return { variables: byAlias(tensors), json };
  }
  const { models } = decodeWith(servingReplyReader(), message, attachment);
  const engines = models.map(({ engineName, tensors }) => ({
    engineName,
    outputs: tensors.map(({ alias }) => alias),
  }));
  return { variables: models.flatMap(({ tensors }) => byAlias(tensors)), json: { models: engines } };
}

function readCommand({ meta, message, attachment }: RpcFrame, call: RequestMeta): Contents {
  if (!meta.request)
    return { variables: decodeWith(capturedReplyReader(commands.get(call)), message, attachment) };
  const { command, tensors } = decodePsCommand(message, attachment);
  commands.set(call, command);
  return { variables: tensors, json: command };
}

function read(frame: RpcFrame, call: RequestMeta | undefined, strictLod: boolean): Contents | undefined {
  const { message, attachment } = frame;
  if (call ? isService(FLUID_SERVICE, call.service) : startsWithRecord(frame)) {
    const { name, value } = decodeVariable(message, attachment, { strictLod });
    return value ? { variables: [[name, value]] } : { variables: [], varname: name };
  }
  if (call && isService(SERVING_SERVICE, call.service)) return readServing(frame);
  if (!call || !isService(PS_SERVICE, call.service)) return undefined;
  if (call.method === PS_COMMAND.method) return readCommand(frame, call);
  if (call.method !== SEND_AND_RECV.method) return undefined;
  const { variables, ...json } = decodeVariables(message, attachment, { strictLod });
  return { variables: [...variables], json };
}

/** Undefined if the frame is in none of the dialects. */
export function dialectContents(
  frame: RpcFrame,
  call: RequestMeta | undefined,
  strictLod: boolean,
): Contents | undefined {
  if (frame.meta.contentType !== 0 || frame.message.length + frame.attachment.length === 0) return undefined;
  try {
    return read(frame, call, strictLod);
  } catch (thrown) {
    // A reply that reports a failure is no fault of the capture.
    const { remote, field = 'error', value, errorText } = asError(thrown);
    if (remote) return { variables: [], json: { [field]: value, err_msg: errorText } };
    throw thrown;
  }
}
