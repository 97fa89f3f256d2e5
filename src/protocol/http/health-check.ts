import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { ignore } from '../../core/abort.js';
import { toNodeSocket } from '../../transport/connect.js';
import type { Link } from '../../transport/link.js';
import { http } from './node-http.js';

/** Takes the link. One that cannot carry HTTP has shown all that it can by connecting. */
export async function answersHealthCheck(link: Link, path: string, signal: AbortSignal): Promise<boolean> {
  const socket = toNodeSocket(link)?.unref();
  if (socket === undefined) return (link.close(), true);
  try {
    const asking = http.request({ path, createConnection: () => socket }).on('error', ignore);
    const [{ statusCode = 0 }] = (await once(asking.end(), 'response', { signal })) as [IncomingMessage];
    return statusCode >= 200 && statusCode < 300;
  } finally {
    socket.destroy();
  }
}
