// The move from a socket to shared memory, when both ends are ours and on one host.
//
// A server also listens for shared-memory links, under a name made from its socket's address. That name only says
// where to ask, since anyone can hold it and a firewall can lead the socket elsewhere. So a client connects its socket
// first, and each side then proves to the other that it holds an end of that very connection:
//
//   client, over shared memory:  a digest of the socket's two addresses, and a random challenge
//   server, over the socket:     that challenge, and one of its own; or it closes the link, and the client stays
//   client, over shared memory:  the server's challenge
//
// The client writes nothing to its socket meanwhile, so any other server, and a proxy, notices nothing.
import { createHash, randomBytes } from 'node:crypto';
import { statSync } from 'node:fs';
import { ignore } from '../core/abort.js';
import { hasSharedMemory } from '../core/buffer/shared.js';
import { checkBoolean } from '../core/checks.js';
import { addressText, type SocketAddress } from './address.js';
import { receive, send } from './greetings.js';
import type { Link } from './link.js';
import { shmTransport } from './shm/shm.js';
import type { ShmLink } from './shm/shm-link.js';
import type { SocketAcceptor } from './socket-driver.js';
import { SocketLink, type Ends } from './socket/socket-link.js';

export interface SharedMemorySettings {
  /** Whether a socket may move to shared memory, where its bytes are still copied. */
  readonly sharedMemory: boolean;
}

export interface UpgradeListener {
  /** The accepted sockets from which nothing has been read, oldest first. */
  silentSockets(): SocketLink[];
  /** `link` takes the place of `socket`, which is the listener's to close if it has not yet. */
  onUpgraded(socket: SocketLink, link: Link): void;
}

const CHALLENGE_SIZE = 16;
const DIGEST_SIZE = 32;

/** On unless the option, or else the environment, turns it off. */
export function checkSharedMemory(option: unknown): boolean {
  return checkBoolean('sharedMemory', option ?? process.env.TENSORWIRE_SHM !== '0') && hasSharedMemory();
}

/** A server on `::` sees an IPv4 connection's addresses in this form. */
const unmapped = (address: SocketAddress): SocketAddress =>
  'host' in address ? { ...address, host: address.host.replace(/^::ffff:(?=\d+\.)/, '') } : address;

/** A slash keeps these apart from any name that a user can choose. */
function nameOf(address: SocketAddress): string {
  if ('host' in address) return `tcp/${addressText(unmapped(address))}`;
  const { dev, ino } = statSync(address.path, { bigint: true });
  return `unix/${dev}:${ino}`;
}

const digestOf = (client: SocketAddress, server: SocketAddress): Buffer =>
  createHash('sha256')
    .update(`${addressText(unmapped(client))} ${addressText(unmapped(server))}`)
    .digest();

/** A program must see no difference: it has the socket's address, and shares no memory. */
const inPlaceOf = ({ peer }: SocketLink, link: ShmLink): Link => Object.assign(link, { peer, shares: false });

/** The addresses that a server which is reached at `remote` may have been told to listen on, if it is on this host. */
function candidates(address: SocketAddress, { local, remote }: Ends): SocketAddress[] {
  if ('path' in local || 'path' in remote) return [address];
  if (local.host !== remote.host && !remote.host.startsWith('127.')) return [];
  return [remote.host, '0.0.0.0', '::'].map((host) => ({ host, port: remote.port }));
}

function linkToAny(addresses: readonly SocketAddress[]): ShmLink | undefined {
  for (const address of addresses) {
    try {
      return shmTransport.connect(nameOf(address));
    } catch {
      // No server of ours, run by this user, has that name; or there is no shared memory to be had.
    }
  }
  return undefined;
}

/**
 * Takes a socket that has just connected to `address`, and gives the link to use: that socket, or one over shared
 * memory. If the server has not answered within `patienceMs`, it closes the socket and gives undefined, since a late
 * answer would land among the replies.
 */
export async function upgrade(
  socket: Link,
  address: SocketAddress,
  patienceMs: number,
): Promise<Link | undefined> {
  if (!(socket instanceof SocketLink)) return socket;
  const found = socket.ends();
  const link = found && linkToAny(candidates(address, found));
  if (link === undefined) return socket;
  socket.nameLocalEnd();
  const ends = socket.ends();
  const challenge = randomBytes(CHALLENGE_SIZE);
  let timer: NodeJS.Timeout | undefined;
  const answer =
    ends && send(link, digestOf(ends.local, ends.remote), challenge)
      ? await Promise.race([
          receive(socket, 2 * CHALLENGE_SIZE),
          receive(link, 1).then(() => 'declined' as const),
          new Promise<undefined>((resolve) => (timer = setTimeout(resolve, patienceMs, undefined))),
        ])
      : 'declined';
  clearTimeout(timer);
  if (answer === 'declined' && socket.peek(1) === undefined) {
    link.close();
    return socket;
  }
  socket.close();
  const proven = answer instanceof Buffer && challenge.equals(answer.subarray(0, CHALLENGE_SIZE));
  if (proven && send(link, answer.subarray(CHALLENGE_SIZE))) return inPlaceOf(socket, link);
  link.close();
  return undefined;
}

/** Kept, so that a burst of clients does not cost a system call for each pair of them. */
const digests = new WeakMap<SocketLink, Buffer>();

function clientDigestOf(socket: SocketLink): Buffer | undefined {
  const ends = digests.has(socket) ? undefined : socket.ends();
  // The client of a Unix socket names its end only when it asks to move.
  if (ends && !('path' in ends.remote && ends.remote.path === ''))
    digests.set(socket, digestOf(ends.remote, ends.local));
  return digests.get(socket);
}

/** The accepted socket whose other end the link's peer has proven to hold. */
async function provenSocket(
  link: ShmLink,
  acceptor: SocketAcceptor,
  listener: UpgradeListener,
): Promise<SocketLink | undefined> {
  const request = await receive(link, DIGEST_SIZE + CHALLENGE_SIZE);
  if (request === undefined) return undefined;
  acceptor.acceptQueued();
  const digest = request.subarray(0, DIGEST_SIZE);
  const socket = listener.silentSockets().findLast((each) => clientDigestOf(each)?.equals(digest));
  const challenge = randomBytes(CHALLENGE_SIZE);
  if (!socket || socket.peek(1) || !send(socket, request.subarray(DIGEST_SIZE), challenge)) return undefined;
  return (await receive(link, CHALLENGE_SIZE))?.equals(challenge) ? socket : undefined;
}

/** Returns what stops it. If the name cannot be had, clients stay on their sockets. */
export function offerUpgrade(acceptor: SocketAcceptor, listener: UpgradeListener): (() => void) | undefined {
  const asking = new Set<ShmLink>();
  const onLink = (link: ShmLink): void => {
    asking.add(link);
    void provenSocket(link, acceptor, listener).then((socket) => {
      if (asking.delete(link) && socket) listener.onUpgraded(socket, inPlaceOf(socket, link));
      else link.close();
    });
  };
  try {
    const stop = shmTransport.listen(nameOf(acceptor.address), { onLink, onError: ignore });
    return () => {
      stop();
      for (const link of asking) link.close();
      asking.clear();
    };
  } catch {
    return undefined;
  }
}
