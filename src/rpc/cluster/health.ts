// Whether a server that was marked down is back.
import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { timerDelay } from '../../core/time.js';
import { connectLink, type ConnectSettings, type Destination } from '../../transport/connect.js';

export interface HealthSettings extends ConnectSettings {
  readonly healthCheckIntervalMs: number;
  readonly healthCheckPath: string | undefined;
}

async function answersHttp(socket: Socket, path: string, signal: AbortSignal): Promise<boolean> {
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
    const link = await connectLink(destination, { ...settings, sharedMemory: false }, signal, false);
    if (path !== undefined && link.toNodeSocket)
      return await answersHttp(
        link.toNodeSocket().unref(),
        path,
        AbortSignal.timeout(timerDelay(connectTimeoutMs)),
      );
    link.close();
    return true;
  } catch {
    return false;
  }
}
