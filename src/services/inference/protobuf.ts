// Requests and replies as protobuf, for gRPC and baidu_std. Raw contents are sent by reference and read into place.
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { appendElements } from '../../core/device/span.js';
import { fieldError, limitError } from '../../core/errors.js';
import { appendField, built } from '../../core/protobuf/parts.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { CONTENT_TYPES } from '../../schema/content-type.js';
import type { MessageType } from '../../schema/message-type.js';
import type { Placer } from '../../schema/payload/filling.js';
import { exact, type LayoutObject, type TensorDescription } from '../../schema/payload/layout.js';
import type { Paced } from '../../schema/payload/meter.js';
import type { AnsweredRequest } from '../../schema/payload/raw.js';
import type { Message } from '../../schema/plan.js';
import type { Codec } from '../../schema/service.js';
import { tensorText, type Role } from '../../schema/signature.js';
import { BytesTensor, splitStrings } from './bytes-tensor.js';
import { contentsOf, datatypeOf, NUMERIC_CONTENTS } from './datatypes.js';
import {
  askedInRegion,
  MAX_PARAMETERS,
  newName,
  payloadWith,
  REGION,
  typeIn,
  type Inference,
  type InRegion,
  type Parameter,
  type Parameters,
} from './messages.js';
import { rawOf, type Value } from './values.js';

type WireParameters = ReadonlyMap<string, Readonly<Record<string, Parameter | undefined>>>;

interface WireTensor {
  readonly name: string;
  readonly datatype: string;
  readonly shape: BigInt64Array;
  readonly parameters: WireParameters;
  readonly contents?: { readonly bytes_contents: readonly Uint8Array[] };
}

interface WireInference extends Readonly<Record<Role, readonly WireTensor[]>> {
  readonly model_name: string;
  readonly model_version: string;
  readonly id: string;
  readonly parameters: WireParameters;
  readonly raw_input_contents: readonly Uint8Array[];
  readonly raw_output_contents: readonly Uint8Array[];
}

const RAW = {
  inputs: { name: 'raw_input_contents', number: 7 },
  outputs: { name: 'raw_output_contents', number: 6 },
} as const;
/** Where a stream's message has its reply. */
const WRAPPED = { name: 'infer_response', number: 2 };
const CHOICES = ['bool_param', 'int64_param', 'string_param', 'double_param', 'uint64_param'];

function choiceOf(value: Parameter): string {
  if (typeof value === 'bigint') return value < 2n ** 63n ? 'int64_param' : 'uint64_param';
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'int64_param' : 'double_param';
  return typeof value === 'string' ? 'string_param' : 'bool_param';
}

const wireParameters = (parameters: Parameters): WireParameters =>
  new Map(Object.entries(parameters).map(([name, value]) => [name, { [choiceOf(value)]: value }]));

function parametersIn(given: WireParameters): Parameters {
  if (given.size > MAX_PARAMETERS) throw limitError('the number of parameters', given.size, MAX_PARAMETERS);
  const entries = [...given].flatMap(([name, choices]) => {
    const choice = CHOICES.find((each) => Object.hasOwn(choices, each));
    return choice === undefined ? [] : [[name, exact(choices[choice]) as Parameter] as const];
  });
  return Object.fromEntries(entries);
}

const isInRegion = ({ name, parameters }: WireTensor, request: AnsweredRequest | undefined): boolean =>
  parameters.has(REGION) || askedInRegion(request, name);

function* describe(
  role: Role,
  message: WireInference,
  path: readonly string[],
  request: AnsweredRequest | undefined,
): Iterable<TensorDescription> {
  const [tensors, raw] = [message[role], RAW[role].name];
  const entries = message[raw].length;
  const carried = tensors.filter((tensor) => !isInRegion(tensor, request)).length;
  // Triton gives an empty entry to an output that is in a region, and none to such an input.
  if (entries > 0 && entries !== carried && entries !== tensors.length)
    throw fieldError(
      'BAD_VARIABLE',
      `the length of ${raw}`,
      entries,
      `there are ${carried} ${role}`,
      carried,
    );
  let next = 0;
  for (const [index, tensor] of tensors.entries()) {
    if (isInRegion(tensor, request)) continue;
    const { name, datatype, contents } = tensor;
    const owner = tensorText(role, name);
    const { dtype, shape, byteLength } = typeIn(owner, datatype, tensor.shape);
    const strings = contents?.bytes_contents.length ?? 0;
    const expected = entries === 0 && dtype === 'bytes' ? byteLength : 0;
    if (strings !== expected)
      throw fieldError(
        'BAD_VARIABLE',
        `the length of bytes_contents of ${owner}`,
        strings,
        `it must be ${expected}`,
        expected,
      );
    if (entries > 0) {
      const field = [...path, raw, entries === carried ? next++ : index];
      yield dtype === 'bytes'
        ? { name, dtype: 'uint8', shape: [null], field, device: 'cpu' }
        : { name, dtype, shape, field };
    } else if (dtype !== 'bytes') {
      // An empty tensor fits any field.
      const field = contentsOf(dtype) ?? (byteLength === 0 ? 'uint_contents' : undefined);
      if (field === undefined)
        throw fieldError('BAD_VARIABLE', `the datatype of ${owner}`, datatype, `that travels only in ${raw}`);
      yield { name, dtype, shape, field: [...path, role, index, 'contents', field] };
    }
  }
}

const unwrapped = (message: Message, wrapped: boolean): WireInference | undefined =>
  (wrapped ? message[WRAPPED.name] : message) as WireInference | undefined;

/** With `wrapped`, the message is one of a stream's replies. */
export function layoutOf(role: Role, wrapped = false): LayoutObject<Message> {
  const path = wrapped ? [WRAPPED.name] : [];
  const fields = [RAW[role].name, ...NUMERIC_CONTENTS.map((field) => `${role}.contents.${field}`)];
  return {
    fields: fields.map((field) => [...path, field].join('.')),
    describe(message, request) {
      const inference = unwrapped(message, wrapped);
      return inference ? describe(role, inference, path, request) : [];
    },
  };
}

/** `placed` is what the layout has described. */
function* inferenceIn(
  role: Role,
  message: WireInference | undefined,
  placed: ReadonlyMap<string, Tensor>,
  request: AnsweredRequest | undefined,
  { meter, limits }: Placer,
): Paced<Inference> {
  const [tensors, inRegion, chosen] = [
    new Map<string, Value>(),
    new Map<string, InRegion>(),
    new Map<string, Parameters>(),
  ];
  if (message === undefined) return { model: '', version: '', id: '', parameters: {}, tensors };
  const count = Math.max(message[role].length, message.outputs.length);
  if (count > limits.maxTensors)
    throw limitError('the number of tensors', count, limits.maxTensors, 'maxTensors');
  for (const tensor of message[role]) {
    const name = newName("a tensor's name", tensor.name, tensors);
    const owner = tensorText(role, name);
    const { dtype, shape } = typeIn(owner, tensor.datatype, tensor.shape);
    const raw = placed.get(name);
    if (isInRegion(tensor, request))
      inRegion.set(name, { dtype, shape, parameters: parametersIn(tensor.parameters) });
    else if (raw === undefined)
      tensors.set(name, new BytesTensor(tensor.contents?.bytes_contents ?? [], shape));
    else tensors.set(name, dtype === 'bytes' ? yield* splitStrings(owner, raw.bytes, shape, meter) : raw);
    if (meter.due(16 + 4 * tensor.parameters.size)) yield;
  }
  for (const { name, parameters } of role === 'inputs' ? message.outputs : []) {
    chosen.set(newName("an output's name", name, chosen), parametersIn(parameters));
    if (meter.due(4 + 4 * parameters.size)) yield;
  }
  const { model_name: model, model_version: version, id } = message;
  return { model, version, id, parameters: parametersIn(message.parameters), tensors, inRegion, chosen };
}

function encoded(role: Role, type: MessageType, inference: Inference): IOBuf {
  const { model, version, id, parameters, tensors, inRegion = [], chosen = [] } = inference;
  const described = [...tensors, ...inRegion].map(([name, tensor]) => ({
    name,
    datatype: datatypeOf(tensorText(role, name), tensor.dtype),
    shape: tensor.shape,
    parameters: 'parameters' in tensor ? wireParameters(tensor.parameters) : undefined,
  }));
  const head = type.encode({
    model_name: model,
    model_version: version,
    id,
    parameters: wireParameters(parameters),
    outputs: Array.from(chosen, ([name, own]) => ({ name, parameters: wireParameters(own) })),
    [role]: described,
  });
  return built(new IOBuf(), (out) => {
    out.appendCopy(head);
    for (const value of tensors.values())
      appendField(out, RAW[role].number, appendElements(new IOBuf(), rawOf(value)));
  });
}

/** The types have the layouts above. `wrapper` is that of a stream's replies. */
export function inferenceCodec(
  role: Role,
  type: MessageType,
  wrapper?: MessageType,
): Codec<Inference, Inference> {
  const outer = wrapper ?? type;
  return {
    form: outer.form,
    packShared(inference, _, contentType) {
      const front = wrapper?.encode({ error_message: inference.errorText });
      const inner = encoded(role, type, inference);
      const attachment = front ? appendField(new IOBuf().appendCopy(front), WRAPPED.number, inner) : inner;
      if (contentType === 0) return { message: NO_BYTES, attachment, messageTail: attachment.length };
      const message = outer.decode(attachment.cutBytes(attachment.length));
      return { message: outer.encode(message, CONTENT_TYPES[contentType]), attachment };
    },
    reader(contentType, request) {
      const read = outer.reader(contentType, request);
      function* reader(
        bytes: Uint8Array,
        placer: Placer,
      ): ReturnType<ReturnType<Codec<Inference>['reader']>> {
        const { message, tensors } = yield* read(bytes, placer);
        const inference = yield* inferenceIn(
          role,
          unwrapped(message, wrapper !== undefined),
          tensors,
          request,
          placer,
        );
        return payloadWith(
          wrapper ? { ...inference, errorText: message.error_message as string } : inference,
        );
      }
      return Object.assign(reader, { takesMessageTail: read.takesMessageTail });
    },
  };
}
