import { PsClient } from 'tensorwire/paddle';
import { loadProto, Server } from 'tensorwire/rpc';
import { defer, fixture, hex } from './harness.js';
import { listening } from './rpc.js';

export const schema = loadProto(new URL('../../proto/paddle_ps.proto', import.meta.url));
export const CONFIG = fixture('paddle/ps-server.prototxt').toString();
export const OK = { errCode: 0, errMsg: '' };

/** Doubles that note each command. A sparse row is its key's low bits, then the server's rank. */
export async function doubles(count, options, answer = () => undefined) {
  const seen = [];
  const addresses = await Promise.all(
    Array.from({ length: count }, (_, rank) => {
      const service = ({ message, attachment }) => {
        const bytes = attachment.cutBytes(Infinity);
        const size = message.params[0]?.length === 4 ? Buffer.from(message.params[0]).readUInt32LE() : 0;
        const keys = new BigUint64Array(bytes.slice(1, 1 + (message.cmdId === 2 ? 8 * size : 0)).buffer);
        seen.push({
          rank,
          ...message,
          keys,
          wire: hex(schema.message('PsRequestMessage').encode(message)) + hex(bytes),
        });
        const rows =
          message.cmdId === 2
            ? [...keys].flatMap((key) => [Number(key & 0xffffn), rank, 0, 0])
            : Array(message.cmdId === 0 ? size : 0).fill(rank + 1);
        return answer(message, rank) ?? { message: OK, attachment: Float32Array.from(rows) };
      };
      return listening(new Server().addService(schema.service('PsService'), { service }));
    }),
  );
  const client = new PsClient(addresses, { tables: CONFIG, ...options });
  defer(() => client.close());
  return { client, seen, addresses };
}
