// Whether a server that was marked down is back.
import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { timerDelay } from '../../base/time.js';
import { connectLink, type ConnectSettings, type Destination } from '../../transport/connect.js';
import type { Link } from '../../transport/link.js';

export interface HealthSettings extends ConnectSettings {
  readonly healthCheckIntervalMs: number;
  readonly healthCheckPath: string | undefined;
}

async function answersHttp(link: Link, path: string, signal: AbortSignal): Promise<boolean> {
  const socket = link.toNodeSocket().unref();
  try {
    const asking = request({ path, createConnection: () => socket }).on('error', () => undefined);
    const [{ statusCode = 0 }] = (await once(asking.end(), 'response', { signal })) as [IncomingMessage];
    return statusCode >= 200 && statusCode < 300;
  } finally {
    socket.destroy();
  }
}

/** Connects, and asks for the health path if there is one. It never rejects, nor keeps the process running. */
export async function isHealthy(
  destination: Destination,
  settings: HealthSettings,
  signal: AbortSignal,
): Promise<boolean> {
  const { healthCheckPath: path, connectTimeoutMs } = settings;
  try {
    const link = await connectLink(destination, settings, signal, false);
    if (path !== undefined)
      return await answersHttp(link, path, AbortSignal.timeout(timerDelay(connectTimeoutMs)));
    link.close();
    return true;
  } catch {
    return false;
  }
}
