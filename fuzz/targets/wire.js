// Frames, and every codec of what they carry, with no socket. Each input is a run of frames.
import assert from 'node:assert/strict';
import { IOBuf } from 'tensorwire';
import { decodeVariable, decodeVariables, encodeVariable, encodeVariables } from 'tensorwire/paddle';
import { loadProto } from 'tensorwire/rpc';
import { encodeFrame } from 'tensorwire/wire';
import { atOnce, Meter } from '../../dist/schema/payload/meter.js';
import { readDescriptor, writeDescriptor } from '../../dist/services/transfer/pipe/descriptor.js';
import { psDataReader, psGeoReader, psValuesReader } from '../../dist/services/paddle/codec/ps-command.js';
import { decodeWith } from '../../dist/schema/payload/raw.js';
import * as serving from '../../dist/services/paddle/codec/serving.js';
import { batchOf, schema } from '../../test/interop/matrix/service.js';
import { frame } from '../../test/support/oracle.js';
import { PIPELINE_VARIABLES } from '../../test/support/paddle-samples.js';
import { comparable, parsePieces } from '../../test/support/parse.js';
import { everyKind } from '../../test/support/samples.js';
import { checkError, piecesOf, settled, unlessRefused } from '../support/checks.js';
import { samples } from '../support/files.js';
import { EVERYTHING, FRAME_WORDS, plain, pooled, small, TREE } from '../support/messages.js';

export const words = FRAME_WORDS;

const ROOMY = { maxBodySize: 1 << 20, maxMetaSize: 1 << 20, maxDecompressedSize: 1 << 20, maxRank: 64 };
const TIGHT = { maxBodySize: 300, maxMetaSize: 100, maxDecompressedSize: 30, maxRank: 2 };
const limitsFor = (random) => (random.below(8) === 0 ? TIGHT : ROOMY);

function checkFrame({ kind, meta, message, attachment, size, error }, limits) {
  assert.ok(size - 12 <= limits.maxBodySize, 'a frame is over maxBodySize');
  if (kind === 'damaged') checkError(error);
  if (kind !== 'rpc' || meta.response?.errorCode) return;
  assert.equal(attachment.length, meta.attachmentSize);
  if (meta.compressType !== 0)
    assert.ok(message.length <= limits.maxDecompressedSize, 'a message is over maxDecompressedSize');
  const [again] = parsePieces(encodeFrame({ meta, message, attachment }).cutBytes(Infinity)).frames;
  // The checksum is of the compressed bytes, which two compressors need not agree on.
  const essence = ({ meta: { response, ...rest }, ...of }) => [
    { ...rest, response: response && { errorText: '', ...response }, checksumValue: undefined },
    of.message,
    of.attachment,
  ];
  assert.deepEqual(essence(again), essence({ meta, message, attachment }));
}

const frames = {
  seeds: () => samples(/\.(client|server)\.bin$/),
  check(bytes, random) {
    const limits = limitsFor(random);
    const whole = parsePieces(bytes, undefined, limits);
    const pieces = piecesOf(bytes, random).values();
    const split = parsePieces(bytes, () => pieces.next().value.length, limits);
    assert.deepEqual(comparable(split), comparable(whole));
    if (whole.error) checkError(whole.error);
    let offset = 0;
    for (const each of whole.frames) {
      assert.equal(each.offset, offset);
      offset += each.size;
      checkFrame(each, limits);
    }
    assert.ok(whole.error || offset === bytes.length, 'bytes were dropped in silence');
  },
};

/** What an encoder gave, as bytes. */
function flat({ message, attachment = new IOBuf(), messageTail = 0 }) {
  const rest = attachment.cutBytes(Infinity);
  return {
    message: Buffer.concat([message, rest.subarray(0, messageTail)]),
    attachment: rest.subarray(messageTail),
  };
}

/**
 * A route that gives the first frame's payload to `decode`, which returns `[variables, facts]`. What it accepts must
 * decode to the same once `encode` has written it, unless that refuses with a code among `mayRefuse`.
 */
function codec({ decode, encode, values = () => [], recorded, mayRefuse = [] }) {
  const framed = ({ message, attachment }) => frame({}, message, attachment);
  const encoded = (decoded) => {
    try {
      const payload = encode?.(...decoded);
      return payload && flat(payload);
    } catch (error) {
      if (!mayRefuse.includes(error.code)) throw error;
    }
  };
  return {
    seeds: () => [
      ...values().map((value) => framed(flat(encode(...value)))),
      ...(recorded ? samples(recorded).flatMap((bytes) => parsePieces(bytes).frames.map(framed)) : []),
    ],
    check(bytes, random) {
      const [first] = parsePieces(bytes, undefined, ROOMY).frames;
      const limits = limitsFor(random);
      const decoded = first?.kind === 'rpc' && unlessRefused(() => decode(first, limits));
      if (!decoded) return;
      const again = encoded(decoded);
      const essence = ([variables, facts]) => [settled(variables, limits), facts];
      const before = essence(decoded);
      if (again) assert.deepEqual(essence(decode(again, limits)), before);
    },
  };
}

const fluid = codec({
  decode({ message, attachment }, limits) {
    const { name, value, ...fields } = decodeVariable(message, attachment, limits);
    return [value ? [[name, value]] : [], { name, ...fields }];
  },
  // A peer may send numbers here that mean nothing, and that our encoder keeps callers from sending.
  encode: ([[, value] = []], { name, trainerId = 0, profile = 0, ...fields }) =>
    trainerId >= 0 &&
    profile >= 0 &&
    profile <= 2 &&
    encodeVariable(name, value, { ...fields, trainerId, profile, anyDtype: true }),
  values: () => [...everyKind(), ['big', pooled()]].map(([name, value]) => [[[name, value]], { name }]),
  recorded: /fluid-.*\.bin$/,
  mayRefuse: ['LIMIT_EXCEEDED'],
});

const multi = codec({
  decode({ message, attachment }, limits) {
    const { variables, ...names } = decodeVariables(message, attachment, limits);
    return [variables, names];
  },
  encode: (variables, { messageName, recvNames }) =>
    encodeVariables(messageName, variables, { recvNames, anyDtype: true }),
  values: () => [PIPELINE_VARIABLES, { a: pooled(), b: small() }].map((all) => [all, { messageName: 'm' }]),
  recorded: /send-and-recv/,
  mayRefuse: ['LIMIT_EXCEEDED'],
});

const pairsOf = (tensors) => tensors.map(({ alias, value }) => [alias, value]);
const tensorsOf = (pairs) => pairs.map(([alias, value]) => ({ name: alias, alias, value }));
const servingValues = () => {
  const kinds = ['bool', 'int16', 'int32', 'int64', 'float16', 'float32', 'float64', 'int8', 'complex64'];
  const strings = { type: 'string', data: ['a', ''], dims: [2], lod: [] };
  const values = [...kinds.map((kind) => everyKind().get(kind)), strings, pooled()];
  return values.map((value) => Object.entries({ first: value, second: small() }));
};

const servingRequest = codec({
  decode({ message, attachment }, limits) {
    const { tensors, ...facts } = decodeWith(serving.servingRequestReader, message, attachment, limits);
    return [pairsOf(tensors), facts];
  },
  encode: (pairs, facts) => serving.encodeServingRequest({ tensors: tensorsOf(pairs), ...facts }, true),
  values: () => servingValues().map((pairs) => [pairs, { fetch: ['y'], logId: 3n }]),
  recorded: /serving\.client/,
  mayRefuse: ['UNSUPPORTED'],
});

const servingReply = codec({
  decode({ message, attachment }, limits) {
    const { models } = decodeWith(serving.servingReplyReader(), message, attachment, limits);
    const outline = models.map(({ engineName, tensors }) => [engineName, tensors.length]);
    return [models.flatMap(({ tensors }) => pairsOf(tensors)), outline];
  },
  encode(pairs, outline) {
    const tensors = tensorsOf(pairs);
    const models = outline.map(([engineName, count]) => ({ engineName, tensors: tensors.splice(0, count) }));
    return serving.encodeServingReply({ models, profileTimes: [1, 2] }, true);
  },
  values: () => servingValues().map((pairs) => [pairs, [['engine', 2]]]),
  mayRefuse: ['UNSUPPORTED'],
});

const psReply = codec({
  decode({ message, attachment }) {
    for (const reader of [psDataReader, psValuesReader(new Uint8Array(16), 4)])
      unlessRefused(() => decodeWith(reader, message, attachment));
    const { keys, values } = decodeWith(psGeoReader(), message, attachment);
    assert.equal(keys.length, values.shape[0]);
    return [[['values', values]]];
  },
  recorded: /ps-.*\.server/,
});

const DESCRIPTOR = {
  metadata: 'm',
  payloads: [{ byteLength: 3, metadata: 'p' }],
  tensors: [small(), pooled()].map((tensor) => ({
    tensor,
    name: 'n',
    metadata: 't',
    targetDevice: 'cuda:1',
  })),
};

const descriptor = codec({
  decode({ message }) {
    const { descriptor, segments, data } = atOnce(readDescriptor(message, new Meter()));
    const tensors = descriptor.tensors.map(({ dtype, shape, lod, sourceDevice: device, ...rest }) => ({
      ...rest,
      tensor: { dtype, shape, lod, device },
    }));
    return [[], { ...descriptor, tensors, segments, data: [...data] }];
  },
  encode: (_, { segments, data, ...rest }) => ({
    message: writeDescriptor(rest, segments, Buffer.from(data)),
  }),
  values: () => [[[], { ...DESCRIPTOR, segments: [0, 5], data: [1, 2] }]],
});

function messages(type, contentType, message, tensors) {
  return codec({
    decode(payload, limits) {
      const unpacked = type.unpack(payload.message, payload.attachment, { ...limits, contentType });
      unpacked.attachment.dispose();
      return [unpacked.tensors, unpacked.message];
    },
    encode: (variables, value) => type.pack(value, { tensors: variables, contentType }),
    values: () => [[new Map(Object.entries(tensors ?? {})), message]],
  });
}

const Everything = schema.message('Everything');
const Tree = loadProto(new URL('../seeds/shapes.proto', import.meta.url)).message('Tree');
const laidOut = { a: plain(), b: pooled() };

export const routes = {
  frames,
  fluid,
  multi,
  servingRequest,
  servingReply,
  psReply,
  descriptor,
  proto2: messages(Everything, 'protobuf', EVERYTHING),
  proto2Json: messages(Everything, 'json', EVERYTHING),
  proto2ProtoJson: messages(Everything, 'proto-json', EVERYTHING),
  proto3: messages(Tree, 'protobuf', TREE),
  proto3Json: messages(Tree, 'json', TREE),
  proto3ProtoJson: messages(Tree, 'proto-json', TREE),
  tensorList: messages(schema.message('Listed'), 'protobuf', {}, { a: pooled(), b: small() }),
  layout: messages(schema.message('Batch'), 'protobuf', batchOf(Object.entries(laidOut)), laidOut),
};
