// The job of fluid_grpc.py, in which each trainer and each server is either Paddle's or ours.
import assert from 'node:assert/strict';
import { SelectedRows, Tensor } from 'tensorwire';
import { FluidServer, FluidTrainer, placeVariables, sgd, shardOf } from 'tensorwire/paddle';
import { defer, kept } from '../../support/harness.js';
import { freePort } from '../../support/network.js';
import { listening } from '../../support/rpc.js';
import { fluidPython } from './environment.js';
import { runScript, startScript, untilListening } from './processes.js';

const SCRIPT = 'fluid_grpc.py';
const STEPS = 3;

/** What Paddle's own trainers got from its own server: trainer 0's losses, and the last weights. They are exact. */
const FIGURES = {
  'dense 1': { losses: [2, 0.125, 0.0078125], w: [0.671875, 0.34375], b: -0.328125 },
  'dense 2': { losses: [2, 0.03125, 0.0078125], w: [0.708251953125, 0.226318359375], b: -0.291748046875 },
  'sparse 1': { losses: [4.5, 0, 0], w: [0.625, 0.25], b: -0.375 },
  'sparse 2': {
    losses: [4.5, 0.28125, 0.01160430908203125],
    w: [0.64306640625, 0.079345703125],
    b: -0.35693359375,
  },
};

const column = (...values) => Tensor.wrap(Float32Array.from(values), [values.length, 1]);
const denseParameters = () => ({ w: column(1, 1), b: Tensor.wrap(Float32Array.of(0)) });

/** Gives what the script prints for each step. */
async function ourTrainer(addresses, options, sparse) {
  const trainer = new FluidTrainer(addresses, { protocol: 'h2:grpc', ...options });
  defer(() => trainer.close());
  const { w, b } = denseParameters();
  const x = [1, 2 + options.trainerId];
  const ids = x;
  const steps = [];
  await trainer.recv({ w, b });
  await trainer.fetchBarrier();
  while (steps.length < STEPS) {
    const rows = sparse ? kept(await trainer.prefetch('emb', ids)).data : [0, 0];
    const error = x[0] * w.data[0] + x[1] * w.data[1] + b.data[0] + rows[0] + rows[1] - 1;
    await trainer.send({
      'w@GRAD': column(error * x[0], error * x[1]),
      'b@GRAD': Tensor.wrap(Float32Array.of(error)),
      ...(sparse && { 'emb@GRAD': new SelectedRows(column(error, error), ids, 4) }),
    });
    await trainer.sendBarrier();
    await trainer.recv({ w, b });
    await trainer.fetchBarrier();
    steps.push({ loss: (error * error) / 2, w: [...w.data], b: b.data[0] });
  }
  await trainer.complete();
  return steps;
}

/** `trainers` and `servers` say by rank whose each is: 'paddle' or 'ours'. */
export async function fluidJob({ trainers, servers, sparse = false, split = false }) {
  const parameters = { ...denseParameters(), ...(sparse && { emb: column(0.5, 0.5, 0.5, 0.5) }) };
  const placement = placeVariables(parameters, servers.length, split ? { minBlockSize: 1 } : {});
  const [ports, finished, errors] = [[], [], []];
  for (const [rank, kind] of servers.entries()) {
    if (kind === 'paddle') {
      do ports[rank] = await freePort();
      while (ports.indexOf(ports[rank]) < rank);
      continue;
    }
    const server = new FluidServer({
      parameters: shardOf(placement, rank, parameters),
      trainers: trainers.length,
      optimize: sgd(0.125),
      onError: (error) => errors.push(error),
    });
    ports[rank] = (await listening(server)).split(':')[1];
    finished.push(server.finished);
  }
  const flags = [
    ...ports,
    '--trainers',
    trainers.length,
    ...(sparse ? ['--sparse'] : []),
    ...(split ? ['--split'] : []),
  ];
  const listen = Promise.all(
    servers.map(
      (kind, rank) =>
        kind === 'paddle' &&
        untilListening(startScript(fluidPython(), SCRIPT, 'pserver', rank, ...flags), ports[rank]),
    ),
  );
  const addresses = ports.map((port) => `127.0.0.1:${port}`);
  const running = trainers.map(async (kind, trainerId) => {
    if (kind === 'ours')
      return listen.then(() =>
        ourTrainer(addresses, { trainerId, trainers: trainers.length, placement }, sparse),
      );
    const printed = await runScript(fluidPython(), SCRIPT, ['trainer', trainerId, ...flags]);
    return printed.match(/^\{.*/gm).map((line) => JSON.parse(line));
  });
  const [, ...results] = await Promise.all([listen, ...running]);
  await Promise.all(finished);
  const { losses, w, b } = FIGURES[`${sparse ? 'sparse' : 'dense'} ${trainers.length}`];
  assert.deepEqual(
    [results[0].map(({ loss }) => loss), results.map((steps) => [steps.at(-1).w, steps.at(-1).b]), errors],
    [losses, trainers.map(() => [w, b]), []],
  );
}
