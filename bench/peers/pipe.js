// The far end of the benchmark's pipes. It answers each message with the last byte of its tensor, if it has one.
import { listen } from 'tensorwire/transfer';

const listener = await listen();
console.log(`listening on ${listener.address}`);
for await (const pipe of listener) {
  for await (const { tensors } of pipe) {
    const metadata = `${tensors[0]?.data.at(-1)}`;
    tensors[0]?.dispose();
    await pipe.write({ metadata });
  }
}
