// What becomes of a caller's own memory.
import assert from 'node:assert/strict';
import { setImmediate as turn } from 'node:timers/promises';
import { IOBuf, Tensor } from 'tensorwire';
import { ADDONS_OFF, detach, failure, kept, until } from '../../support/harness.js';
import { matrixPair } from '../../support/rpc.js';
import { floats, pattern } from '../../support/samples.js';

const SIZE = 2 << 20;

/** Each gives a destination, and what takes its memory away. */
const LOSSES = {
  transferred() {
    const data = new Float32Array(SIZE / 4);
    return [Tensor.wrap(data), () => detach(data.buffer)];
  },
  disposed() {
    const tensor = Tensor.zeros('float32', [SIZE / 4]);
    return [tensor, () => tensor.dispose()];
  },
  shrunk() {
    const buffer = new ArrayBuffer(SIZE, { maxByteLength: SIZE });
    return [Tensor.wrap(new Float32Array(buffer)), () => buffer.resize(16)];
  },
};

export function ownership(check, optionsFor, protocol) {
  check("losing one call's destination, in any way at any time, fails no other call", async () => {
    const w = floats(SIZE);
    const [server, client] = optionsFor();
    const Relay = () => ({ message: {}, tensors: { w } });
    const pair = await matrixPair({ ...server, handlers: { Relay } }, { ...client, maxRetries: 0 });
    const neighbour = async () => {
      const tensor = (await pair.Relay({})).tensors.get('w');
      assert.ok(tensor.equals(w));
      tensor.dispose();
    };
    let failures = 0;
    // Enough rounds for V8 to optimize the reader, having seen resizable buffers. That is the same reader with no addon.
    for (let round = 0; round < 48; round += ADDONS_OFF && round >= 4 ? 7 : 1) {
      for (const make of Object.values(LOSSES)) {
        const [into, lose] = make();
        const checksum = protocol === 'baidu_std' && round % 2 === 1 && 'with-attachment';
        const call = pair.Relay({}, { into: { w: into }, checksum }).catch((error) => {
          failures += Number(failure('BUFFER_DETACHED')(error));
        });
        const other = neighbour();
        for (let turns = round >> 2; turns > 0; turns--) await turn();
        lose();
        await Promise.all([call, other]);
      }
    }
    assert.ok(failures >= 12, `${failures} calls failed`);
  });

  check(
    'onRelease runs while the caller keeps its IOBuf, or another call has the memory',
    async () => {
      const { Act } = await matrixPair(...optionsFor());
      for (const attachment of [new IOBuf().appendRef(pattern(SIZE)), new IOBuf().appendCopy('small')]) {
        let released = 0;
        const options = { attachment: kept(attachment), onRelease: () => released++ };
        await Promise.all([Act({}, options), assert.rejects(Act({ errorCode: 7 }, options))]);
        await until(() => released === 2);
        assert.ok(attachment.length > 0);
      }
    },
    { leavesGarbage: true },
  );
}
