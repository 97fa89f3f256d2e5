// Trains a small model with an embedding on two trainers and two servers, and then in one process, and compares.
// Usage: node examples/train-fluid.js. Each trainer is this file again, in a process of its own.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { SelectedRows, Tensor } from 'tensorwire';
import { FluidServer, FluidTrainer, placeVariables, sgd, shardOf } from 'tensorwire/paddle';

const [WORDS, WIDTH, BATCH, STEPS, RATE, TRAINERS] = [2048, 8, 256, 200, 0.5, 2];
const placement = placeVariables({ embedding: [WORDS, WIDTH], w: [WIDTH] }, 2);

const initial = () => ({
  embedding: Tensor.wrap(
    Float32Array.from({ length: WORDS * WIDTH }, (_, index) => Math.sin(index * index) / 10),
    [WORDS, WIDTH],
  ),
  w: Tensor.wrap(new Float32Array(WIDTH).fill(0.5)),
});

/** The words of one trainer's part of a step. The model learns whether a word is even. */
const wordsOf = (step, trainer) =>
  Array.from({ length: BATCH }, (_, index) => (((step * TRAINERS + trainer) * BATCH + index) % 97) * 21);

/** For the score `row . w` and half its squared error, averaged over the words. */
function gradients(words, rows, w) {
  const [forRows, forW] = [new Float32Array(rows.length), new Float32Array(WIDTH)];
  let loss = 0;
  for (const [index, word] of words.entries()) {
    const row = rows.subarray(index * WIDTH, (index + 1) * WIDTH);
    const error = row.reduce((sum, value, column) => sum + value * w[column], 0) - (word % 2 ? -1 : 1);
    loss += error ** 2 / 2 / words.length;
    for (let column = 0; column < WIDTH; column++) {
      forRows[index * WIDTH + column] = (error * w[column]) / words.length;
      forW[column] += (error * row[column]) / words.length;
    }
  }
  return {
    loss,
    embedding: new SelectedRows(Tensor.wrap(forRows, [words.length, WIDTH]), words, WORDS),
    w: Tensor.wrap(forW),
  };
}

async function train(trainerId, endpoints) {
  const trainer = new FluidTrainer(endpoints, { trainerId, trainers: TRAINERS, placement });
  const w = Tensor.zeros('float32', [WIDTH]);
  for (let step = 0; step < STEPS; step++) {
    const words = wordsOf(step, trainerId);
    await trainer.recv({ w });
    await trainer.fetchBarrier();
    const found = gradients(words, (await trainer.prefetch('embedding', words)).data, w.data);
    await trainer.send({ 'embedding@GRAD': found.embedding, 'w@GRAD': found.w });
    await trainer.sendBarrier();
    if (trainerId === 0 && (step === 0 || step === STEPS - 1))
      console.log(`step ${step}: loss ${found.loss.toFixed(4)}`);
  }
  await trainer.complete();
}

function trainAlone() {
  const parameters = initial();
  for (let step = 0; step < STEPS; step++) {
    const words = Array.from({ length: TRAINERS }, (_, trainer) => wordsOf(step, trainer)).flat();
    const rows = Float32Array.from(
      words.flatMap((word) => [...parameters.embedding.data.subarray(word * WIDTH, (word + 1) * WIDTH)]),
    );
    const found = gradients(words, rows, parameters.w.data);
    for (const name of ['embedding', 'w']) sgd(RATE)({ parameter: parameters[name], gradient: found[name] });
  }
  return parameters;
}

async function main() {
  // The servers' blocks share this memory, so it ends up holding the trained model.
  const trained = initial();
  const servers = [0, 1].map(
    (index) =>
      new FluidServer({
        parameters: shardOf(placement, index, trained),
        trainers: TRAINERS,
        optimize: sgd(RATE),
      }),
  );
  const endpoints = await Promise.all(servers.map(async (server) => (await server.listen()).address));
  const exits = await Promise.all(
    Array.from({ length: TRAINERS }, (_, id) =>
      once(fork(import.meta.filename, [String(id), ...endpoints]), 'exit'),
    ),
  );
  await Promise.all(servers.map((server) => server.close()));
  const alone = trainAlone();
  const apart = (name) =>
    trained[name].data.reduce(
      (most, value, index) => Math.max(most, Math.abs(value - alone[name].data[index])),
      0,
    );
  const difference = Math.max(apart('embedding'), apart('w'));
  console.log(
    `after ${servers[0].step} steps the weights are within ${difference.toExponential(1)} of those of one process`,
  );
  process.exitCode = exits.some(([code]) => code !== 0) || !(difference < 1e-5) ? 1 : 0;
}

const [id, ...endpoints] = process.argv.slice(2);
await (id === undefined ? main() : train(Number(id), endpoints));
