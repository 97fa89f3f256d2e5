// The meta of a record in brpc's `rpc_dump` files, which are framed as calls are.
import { TensorwireError } from '../../../core/errors.js';
import { ProtoReader, VARINT } from '../../../core/protobuf/reader.js';
import { HEADER_SIZE, RPC_MAGIC } from './frame-head.js';
import { newMeta, type RpcMeta } from './meta.js';

/** brpc renumbered its protocols after 1.17.0. The other meaning of each of these is never dumped. */
const BAIDU_STD = [1, 2];

/** A record as a call. A dump keeps no ids. */
export interface DumpMeta extends RpcMeta {
  /** brpc's `ProtocolType`, for a record of some other protocol, whose payload is left as one message. */
  readonly otherProtocol: number | undefined;
}

export function isDumpMeta(meta: RpcMeta): meta is DumpMeta {
  return 'otherProtocol' in meta;
}

export function readDumpMeta(reader: ProtoReader): DumpMeta {
  const meta = newMeta(0n);
  const request = (meta.request = { service: '', method: '' });
  let protocol = 1;
  while (reader.more) {
    const field = reader.field();
    if (field === 1) request.service = reader.text();
    else if (field === 2) request.method = reader.text();
    else if (field === 4) meta.compressType = reader.int32();
    else if (field === 5) protocol = reader.int32();
    else if (field === 6) meta.attachmentSize = reader.int32();
    else if (field === 7) meta.authenticationData = reader.bytes();
    else reader.skip();
  }
  if (BAIDU_STD.includes(protocol)) return { ...meta, otherProtocol: undefined };
  return { ...meta, compressType: 0, attachmentSize: 0, otherProtocol: protocol };
}

/** Where a call's meta has nested messages, in fields 1, 2 and 6, a dump's has two names and a number. */
export function isDump(start: Buffer): boolean {
  if (start.length < HEADER_SIZE || start.readUInt32BE() !== RPC_MAGIC) return false;
  const reader = new ProtoReader(
    'RpcDumpMeta',
    start.subarray(HEADER_SIZE, HEADER_SIZE + start.readUInt32BE(8)),
  );
  let names = 0;
  try {
    while (reader.more && names < 2) {
      const field = reader.field();
      if (field === 6) return reader.wireType === VARINT;
      if (field > 2) reader.skip();
      else if (/^[!-~]+$/.test(reader.text())) names++;
      else return false;
    }
  } catch (thrown) {
    // The frame parser will say what is wrong with it.
    if (!(thrown instanceof TensorwireError)) throw thrown;
  }
  return names === 2;
}
