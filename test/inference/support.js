import { InferenceClient } from 'tensorwire/inference';
import { defer, test as plainTest } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { serverWithModels } from './models.js';

/** A model's inputs are its own, so a server leaves them to the collector. */
export const test = (name, body) => plainTest(name, body, { leavesGarbage: true });
test.run = plainTest.run;

export function clientOf(address, options) {
  const client = new InferenceClient(address, options);
  defer(() => client.close());
  return client;
}

/** `errors` gathers what the server reports. */
export async function inferencePair(clientOptions, serverOptions) {
  const errors = [];
  const server = serverWithModels({ onError: (error) => errors.push(error), ...serverOptions });
  const address = await listening(server);
  return { server, address, errors, client: clientOf(address, clientOptions) };
}

export async function all(replies) {
  const found = [];
  for await (const reply of replies) found.push(reply);
  return found;
}
