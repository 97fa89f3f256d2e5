// Runs a mutator's stages. Frames are put together here, not by our encoder, which refuses to write a wrong one.
import { HEADER_SIZE, RPC_MAGIC } from '../../protocol/baidu-std/wire/frame-head.js';
import { checksumValue, crc32c } from '../../protocol/checksum.js';
import { compress } from '../../protocol/compression.js';
import type { FuzzCase, FuzzDialect } from './case.js';
import type { Choices } from './choices.js';
import type { Call, Mutator, Parts } from './mutator.js';
import { encodeTree, treeOf, type Node } from './proto-tree.js';
import { rpcMetaPlan } from './schemas.js';
import { randomInt64, randomName } from './values.js';

/** The correlation id of a probe, which no case has. */
export const PROBE_ID = 0x70726f6265n;

interface Envelope {
  compressType: number;
  checksum: boolean;
}

export function frameOf(magic: number, meta: Node[], ...payload: Uint8Array[]): Buffer {
  const metaBytes = encodeTree(meta);
  const frame = Buffer.concat([Buffer.alloc(HEADER_SIZE), metaBytes, ...payload]);
  frame.writeUInt32BE(magic, 0);
  frame.writeUInt32BE(frame.length - HEADER_SIZE, 4);
  frame.writeUInt32BE(metaBytes.length, 8);
  return frame;
}

function envelopeFor({ compressTypes, checksum }: Mutator, plain: boolean, choices: Choices): Envelope {
  const compressType = !plain && choices.oneIn(16) ? choices.between(1, 3) : 0;
  const drawn = !plain && choices.oneIn(4);
  return {
    compressType: compressTypes ? choices.pick(compressTypes) : compressType,
    checksum: checksum ?? drawn,
  };
}

function metaOf(call: Call, envelope: Envelope, payload: Uint8Array, choices: Choices): Parts['meta'] {
  const request: Parts['meta'] = { service_name: call.service, method_name: call.method };
  const id = randomInt64(choices);
  const meta: Parts['meta'] = {
    request,
    compress_type: envelope.compressType || undefined,
    correlation_id: id === PROBE_ID ? 0n : id,
    attachment_size: call.attachment.length || undefined,
  };
  if (choices.oneIn(4)) {
    request.log_id = randomInt64(choices);
    request.request_id = randomName(choices);
    meta.user_fields = new Map(choices.list(0, 2, () => [randomName(choices), randomName(choices)]));
  }
  if (envelope.checksum)
    Object.assign(meta, { checksum_type: 1, checksum_value: checksumValue(crc32c(payload)) });
  return meta;
}

/** What every case of one run has in common. */
export interface Setting {
  readonly dialect: FuzzDialect;
  readonly plain: boolean;
  readonly probe: Uint8Array;
}

/** Throws `UNSUITABLE` if the mutator finds nothing to change. */
export function assemble(call: Call, mutator: Mutator, choices: Choices, setting: Setting): FuzzCase {
  const { name, layer, verdict, description, ending = 'reply' } = mutator;
  mutator.editCall?.(call, choices);
  // A copy, so that no user sees the writer's slab.
  const serialized = Buffer.from(encodeTree(call.message.nodes));
  const message = mutator.message?.(serialized, choices) ?? serialized;
  const envelope = envelopeFor(mutator, setting.plain, choices);
  const compressed = compress(envelope.compressType, message);
  const payload = mutator.payload?.(Buffer.from(compressed), choices) ?? compressed;
  const parts = { meta: metaOf(call, envelope, payload, choices), payload, attachment: call.attachment };
  mutator.parts?.(parts, choices);
  Object.assign(parts.meta, mutator.fields?.(parts, choices));
  const plan = rpcMetaPlan();
  const meta = { plan, nodes: treeOf(plan, parts.meta) };
  mutator.meta?.(meta, choices);
  const whole = frameOf(RPC_MAGIC, meta.nodes, parts.payload, parts.attachment);
  const frame = mutator.frame?.(whole, choices) ?? whole;
  const steps = mutator.steps?.(frame, parts, choices) ?? [{ bytes: frame }];
  return {
    name,
    layer,
    verdict,
    description,
    dialect: setting.dialect,
    bytes: steps.length === 1 ? frame : Buffer.concat(steps.map(({ bytes }) => bytes)),
    message,
    attachment: call.attachment,
    tensors: verdict === 'accept' ? call.tensors : [],
    script: { steps, ending, correlationId: parts.meta.correlation_id as bigint, probe: setting.probe },
  };
}
