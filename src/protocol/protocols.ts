// The protocols that there are. To add one, give it a folder beside the others and list it here.
import { baiduStdClient } from './baidu-std/client.js';
import { baiduStdServer } from './baidu-std/server.js';
import type { ClientProtocol } from './client.js';
import { httpServer } from './http/server.js';
import type { ServerProtocol } from './server.js';

export { answersHealthCheck } from './http/client.js';

export const DEFAULT_PROTOCOL: ClientProtocol = baiduStdClient;

/**
 * The protocol of a connection that starts with these bytes, or undefined while more of them could change that. What
 * none recognizes goes to baidu_std, whose error says what is wrong with it.
 */
export function protocolOf(start: Buffer, ended: boolean, http: boolean): ServerProtocol | undefined {
  const text = start.toString('latin1');
  const all = http ? [baiduStdServer, httpServer] : [baiduStdServer];
  const found = all.find(({ prefixes }) => prefixes.some((prefix) => text.startsWith(prefix)));
  const open = !ended && all.some(({ prefixes }) => prefixes.some((prefix) => prefix.startsWith(text)));
  return found ?? (open ? undefined : baiduStdServer);
}
