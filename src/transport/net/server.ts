import { once } from 'node:events';
import type { ListenOptions, Server } from 'node:net';
import type { TensorwireError } from '../../core/errors.js';
import { streamError } from '../errors.js';

/** The system lowers it to its own limit. Node's default is 511. */
const BACKLOG = 65535;

/** Has one of Node's servers listen. `onError` then hears of each connection that it cannot accept. */
export async function startListening(
  server: Server,
  options: ListenOptions,
  name: string,
  onError: (error: TensorwireError) => void,
): Promise<void> {
  try {
    await once(server.listen({ ...options, backlog: BACKLOG }), 'listening');
  } catch (thrown) {
    throw streamError(`listen on ${name}`, thrown as Error);
  }
  server.on('error', (error) => {
    onError(streamError('accept a connection', error));
  });
}
