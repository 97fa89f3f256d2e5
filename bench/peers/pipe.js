// The far end of the benchmark's pipes. It answers each message with the last byte of its tensor, if it has one.
import { listen } from 'tensorwire/transfer';

// Only at such an address is a shared tensor handed over, and not copied.
const listener = await listen(`shm://tensorwire-bench-${process.pid}`);
console.log(`listening on ${listener.address}`);
for await (const pipe of listener) {
  for await (const { tensors } of pipe) {
    const metadata = `${tensors[0]?.data.at(-1)}`;
    tensors[0]?.dispose();
    await pipe.write({ metadata });
  }
}
