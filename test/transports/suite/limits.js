// A frame that is too large for either end.
import assert from 'node:assert/strict';
import { failure } from '../../support/harness.js';
import { gate, matrixPair } from '../../support/rpc.js';

const MiB = 1 << 20;

export function limits(check, optionsFor, protocol) {
  check("a call over the server's limit is sent once, is told both sizes, and harms no other", async () => {
    const [serverOptions, clientOptions] = optionsFor();
    let runs = 0;
    const held = gate();
    const handlers = { Act: () => (runs++, held) };
    const { Act, Echo, channel } = await matrixPair(
      { ...serverOptions, maxBodySize: MiB, handlers },
      clientOptions,
    );
    const neighbours = [Act({})];
    const refused = Echo({}, { attachment: new Uint8Array(20 * MiB), repeatable: true });
    neighbours.push(Act({}));
    await assert.rejects(
      refused,
      failure('REMOTE', /body_size is 2097\d{4}; the limit is 1048576 \(maxBodySize\)/, { rpcCode: 1003 }),
    );
    held.open({ message: {} });
    await Promise.all(neighbours);
    const sent = Math.round(channel.traffic.sentBytes / MiB);
    assert.equal(runs, 2);
    // HTTP lets the rest be withheld once the refusal has come.
    assert.ok(protocol === 'baidu_std' ? sent === 20 : sent <= 20, `${sent} MiB were sent`);
  });

  check("a reply over the client's limit fails that call alone", async () => {
    const [serverOptions, clientOptions] = optionsFor();
    const Echo = () => ({ message: {}, attachment: new Uint8Array(2 * MiB) });
    const pair = await matrixPair(
      { ...serverOptions, handlers: { Echo } },
      { ...clientOptions, maxBodySize: MiB },
    );
    const slow = pair.Act({ sleepMs: 100 });
    await assert.rejects(pair.Echo({}), failure('LIMIT_EXCEEDED', /maxBodySize/, { limit: MiB }));
    await slow;
  });
}
