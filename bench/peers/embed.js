// Callers that each send one sentence at a time to all-MiniLM-L6-v2, and check every answer.
import { Tensor } from 'tensorwire';
import { InferenceClient } from 'tensorwire/inference';
import { drive } from './drive.js';

const [SENTENCES, TOKENS] = [61, 16];
const row = (valueAt) =>
  Tensor.wrap(
    BigInt64Array.from({ length: TOKENS }, (_, at) => BigInt(valueAt(at))),
    [1, TOKENS],
  );

await drive({
  async connect(address) {
    const client = new InferenceClient(address);
    const embed = async (inputs) => (await client.infer('model', inputs)).outputs.get('last_hidden_state');
    const cases = [];
    for (let index = 0; index < SENTENCES; index++) {
      const inputs = {
        input_ids: row((at) => 2000 + TOKENS * index + at),
        attention_mask: row(() => 1),
        token_type_ids: row(() => 0),
      };
      // Each is sent alone here, so a batch that mixed its rows up would not match.
      cases.push({ inputs, expected: (await embed(inputs)).data });
    }
    let next = 0;
    return {
      async push() {
        const { inputs, expected } = cases[next++ % SENTENCES];
        const answer = await embed(inputs);
        const { data } = answer;
        if (!expected.every((value, at) => Math.abs(value - data[at]) < 1e-4))
          throw new Error('another answer came back');
        answer.dispose();
      },
      close: () => client.close(),
    };
  },
});
