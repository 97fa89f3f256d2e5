// Whether a server that was marked down is back.
import { timerDelay } from '../../core/time.js';
import { answersHealthCheck } from '../../protocol/protocols.js';
import { connectLink, type ConnectSettings, type Destination } from '../../transport/connect.js';

export interface HealthSettings extends ConnectSettings {
  readonly healthCheckIntervalMs: number;
  readonly healthCheckPath: string | undefined;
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
    if (path !== undefined)
      return await answersHealthCheck(link, path, AbortSignal.timeout(timerDelay(connectTimeoutMs)));
    link.close();
    return true;
  } catch {
    return false;
  }
}
