// A ring all-reduce over three processes. Each starts with its own vector, and all end with the sum.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { Tensor } from 'tensorwire';
import { Rendezvous } from 'tensorwire/transfer';

const RANKS = 3;
const LENGTH = 1_000_001;

/** Sums `values` over all ranks, in place. Each rank only ever receives from the one before it. */
async function allReduce(rendezvous, step, values, rank, previous) {
  const chunk = (index) => {
    const part = (index + 2 * RANKS) % RANKS;
    const [start, end] = [part, part + 1].map((each) => Math.floor((each * values.length) / RANKS));
    return Tensor.wrap(values.subarray(start, end));
  };
  const pass = async (key, outgoing, into) => {
    const provided = rendezvous.provide(step, key, outgoing);
    return (await Promise.all([provided, rendezvous.receive(step, key, { from: previous, into })]))[1];
  };
  // After these rounds each rank has the whole sum of one chunk.
  for (let round = 0; round < RANKS - 1; round++) {
    const incoming = await pass(`reduce ${round}`, chunk(rank - round));
    const { data } = chunk(rank - round - 1);
    incoming.data.forEach((value, index) => (data[index] += value));
    incoming.dispose();
  }
  for (let round = 0; round < RANKS - 1; round++)
    await pass(`gather ${round}`, chunk(rank + 1 - round), chunk(rank - round));
}

if (process.send) {
  const rendezvous = new Rendezvous();
  process.send((await rendezvous.listen()).address);
  const [{ rank, previous }] = await once(process, 'message');
  const values = Float32Array.from({ length: LENGTH }, (_, index) => index + rank);
  await allReduce(rendezvous, 0, values, rank, previous);
  const wrong = values.filter((value, index) => value !== RANKS * index + (RANKS * (RANKS - 1)) / 2).length;
  console.log(
    `rank ${rank}: ${values.length} values, ${wrong} wrong, starting ${values.subarray(0, 3).join(', ')}`,
  );
  await rendezvous.close();
} else {
  const children = Array.from({ length: RANKS }, () => fork(import.meta.filename));
  const addresses = await Promise.all(children.map(async (child) => (await once(child, 'message'))[0]));
  children.forEach((child, rank) => child.send({ rank, previous: addresses.at(rank - 1) }));
  for (const child of children) child.on('exit', (code) => (process.exitCode ||= code));
}
