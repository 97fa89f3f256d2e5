// Writes a request or a reply of REST. JSON is written in the event loop's time slices, and binary data is referred to.
import { isUtf8 } from 'node:buffer';
import { StringDecoder } from 'node:string_decoder';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { appendElements, type Elements } from '../../../core/device/span.js';
import { fieldError, limitError } from '../../../core/errors.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { inSlices, type Meter, type Paced } from '../../../schema/payload/meter.js';
import { PIECE } from '../../../schema/payload/paced-fields.js';
import { tensorText, type Role, type TensorType } from '../../../schema/signature.js';
import { BytesTensor } from '../bytes-tensor.js';
import { datatypeOf } from '../datatypes.js';
import type { Inference, Parameter, Parameters } from '../messages.js';
import { rawOf } from '../values.js';
import { BINARY_SIZE } from './read-body.js';
import { checkFitsJson } from './read-data.js';

export interface Body {
  /** The caller's to dispose of. */
  readonly bytes: IOBuf;
  /** Set if any tensor is binary. */
  readonly jsonSize: number | undefined;
}

const ELEMENTS_A_PIECE = 2048;
const quoted = (text: string): string => JSON.stringify(text);

/** As in Triton, long integers are bare, and so are NaN and Infinity. */
const scalarText = (value: Parameter): string =>
  typeof value === 'string' ? quoted(value) : Object.is(value, -0) ? '-0.0' : String(value);

/** With its comma, or nothing if there are none. */
function parametersText(parameters: Parameters): string {
  const members = Object.entries(parameters).map(([name, value]) => `${quoted(name)}:${scalarText(value)}`);
  return members.length === 0 ? '' : `,"parameters":{${members.join(',')}}`;
}

function* numbersText(tensor: Tensor): Iterable<string> {
  const textOf = tensor.dtype === 'bool' ? (value: Parameter): string => String(value !== 0) : scalarText;
  for (let at = 0; at < tensor.size; at += ELEMENTS_A_PIECE)
    yield (
      (at > 0 ? ',' : '') +
      Array.from<Parameter, string>(tensor.data.subarray(at, at + ELEMENTS_A_PIECE), textOf).join(',')
    );
}

function* stringsText(owner: string, { values }: BytesTensor): Iterable<string> {
  const decoder = new StringDecoder();
  for (const [index, value] of values.entries()) {
    if (!isUtf8(value))
      throw fieldError(
        'UNSUPPORTED',
        `element ${index} of ${owner}`,
        value,
        'it is not UTF-8, so it must travel as binary data',
      );
    yield index > 0 ? ',"' : '"';
    for (let at = 0; at < value.length; at += PIECE)
      yield quoted(decoder.write(value.subarray(at, at + PIECE))).slice(1, -1);
    yield '"';
  }
}

/** Gives the JSON in short pieces, and adds to `binary` what is to follow it. */
function* jsonOf(
  role: Role,
  inference: Inference,
  isBinary: (name: string) => boolean,
  binary: Elements[],
): Iterable<string> {
  const { model, version, id, parameters, tensors, inRegion = [], chosen } = inference;
  let comma = '';
  const opening = (name: string, { dtype, shape }: TensorType): string => {
    const text = `${comma}{"name":${quoted(name)},"datatype":"${datatypeOf(tensorText(role, name), dtype)}","shape":[${shape.join(',')}]`;
    comma = ',';
    return text;
  };
  yield role === 'outputs' ? `{"model_name":${quoted(model)},"model_version":${quoted(version)},` : '{';
  yield `${id && `"id":${quoted(id)},`}"${role}":[`;
  for (const [name, value] of tensors) {
    yield opening(name, value);
    if (isBinary(name)) {
      const raw = rawOf(value);
      binary.push(raw);
      yield `${parametersText({ [BINARY_SIZE]: raw.length })}}`;
      continue;
    }
    const owner = tensorText(role, name);
    checkFitsJson(owner, value.dtype);
    yield ',"data":[';
    yield* value instanceof BytesTensor ? stringsText(owner, value) : numbersText(value);
    yield ']}';
  }
  for (const [name, tensor] of inRegion)
    yield `${opening(name, tensor)}${parametersText(tensor.parameters)}}`;
  const outputs = Array.from(chosen ?? [], ([name, own]) => `{"name":${quoted(name)}${parametersText(own)}}`);
  yield `]${outputs.length > 0 ? `,"outputs":[${outputs.join(',')}]` : ''}${parametersText(parameters)}}`;
}

export function writeBody(
  role: Role,
  inference: Inference,
  isBinary: (name: string) => boolean,
  maxBodySize: number,
): Body | Promise<Body> {
  return inSlices(function* (meter: Meter): Paced<Body> {
    const [bytes, binary] = [new IOBuf(), [] as Elements[]];
    try {
      let text = '';
      for (const piece of jsonOf(role, inference, isBinary, binary)) {
        if (meter.due(1 + (piece.length >> 3))) yield;
        if ((text += piece).length < PIECE) continue;
        if (bytes.appendCopy(text).length > maxBodySize)
          throw limitError('body_size', bytes.length, maxBodySize, 'maxBodySize');
        text = '';
      }
      const jsonSize = bytes.appendCopy(text).length;
      for (const raw of binary) appendElements(bytes, raw);
      return { bytes, jsonSize: binary.length > 0 ? jsonSize : undefined };
    } catch (thrown) {
      bytes.dispose();
      throw thrown;
    }
  });
}
