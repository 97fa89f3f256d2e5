// Where a channel's servers come from.
import { readFile, stat } from 'node:fs/promises';
import { isIP, SocketAddress } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { checkText, invalid } from '../../core/checks.js';
import { asError, inContext, ioError, type TensorwireError } from '../../core/errors.js';
import { decodeText } from '../../core/text.js';
import { addressText, parseAddress, resolveHost, SCHEMES, type Address } from '../../transport/address.js';
import type { Destination } from '../../transport/connect.js';

/**
 * Supplies a channel's servers. It calls `update` with the whole list at once and after each change, until `signal`
 * fires. An entry is an address, and optionally a space and a tag, which weighted balancers read as its weight.
 */
export type NamingService = (
  update: (servers: readonly string[]) => void,
  signal: AbortSignal,
) => void | Promise<void>;

/** What a channel calls: an address, a naming URL such as `list://a:1,b:2`, an array of addresses, or a naming service. */
export type Target = string | readonly string[] | NamingService;

export interface ServerEntry extends Destination {
  readonly tag: string;
}

export interface NamingListener {
  /** `leftOut` has the reason for each line that gave no server. */
  onServers(servers: readonly ServerEntry[], leftOut?: ReadonlyMap<string, TensorwireError>): void;
  /** Something was skipped, or a lookup failed; the servers known so far stay. */
  onError(error: TensorwireError): void;
  /** Calls need wait no longer, even if there is no list to give for now. */
  onAnswered(): void;
}

/** Starts following a target. */
export type Naming = (listener: NamingListener, signal: AbortSignal) => void;

const FILE_POLL_MS = 100;
const DNS_POLL_MS = 5000;

const withoutComments = (lines: readonly string[]): string[] =>
  lines.map((line) => checkText('a server', line).replace(/#.*/, '').trim()).filter(Boolean);
const nameOf = (address: Address): string | undefined =>
  'host' in address && isIP(address.host) === 0 ? address.host : undefined;

function parseEntry(text: string): ServerEntry {
  const [address] = text.split(/\s/, 1);
  return { address: parseAddress(address), tag: text.slice(address?.length).trim() };
}

/** Names become IP addresses, spelt as brpc spells them, because that text is what the consistent hashes hash. */
async function resolved(entry: ServerEntry, all: boolean): Promise<ServerEntry[]> {
  const { address } = entry;
  if (!('host' in address)) return [entry];
  const ips = await resolveHost(address.host);
  return ips
    .filter((ip, index) => (all ? isIP(ip) === isIP(ips[0] ?? '') : index === 0))
    .map((ip) =>
      isIP(ip) === 6 && !ip.includes('%') ? new SocketAddress({ address: ip, family: 'ipv6' }).address : ip,
    )
    .map((host) => ({ ...entry, hostname: nameOf(address), address: { host, port: address.port } }));
}

/** Returns a function that takes each new list. It looks names up again for as long as a list that has them stands. */
function publisher(
  listener: NamingListener,
  signal: AbortSignal,
  allAddresses = false,
): (lines: readonly string[]) => void {
  let latest: readonly ServerEntry[] = [];
  const publish = async (
    entries: readonly ServerEntry[],
    leftOut: Map<string, TensorwireError>,
  ): Promise<void> => {
    const lastGood = new Map<ServerEntry, ServerEntry[]>();
    const lookUp = async (entry: ServerEntry): Promise<void> => {
      try {
        lastGood.set(entry, await resolved(entry, allAddresses));
        leftOut.delete(addressText(entry.address));
      } catch (thrown) {
        if (!lastGood.has(entry)) leftOut.set(addressText(entry.address), asError(thrown));
        listener.onError(asError(thrown));
      }
    };
    const isCurrent = (): boolean => latest === entries && !signal.aborted;
    while (isCurrent()) {
      await Promise.all(entries.map(lookUp));
      if (isCurrent())
        listener.onServers(
          entries.flatMap((entry) => lastGood.get(entry) ?? []),
          new Map(leftOut),
        );
      if (!entries.some(({ address }) => nameOf(address))) return;
      await sleep(DNS_POLL_MS, undefined, { ref: false });
    }
  };
  return (lines) => {
    if (!Array.isArray(lines)) throw invalid('servers', lines, 'it must be an array of addresses');
    const leftOut = new Map<string, TensorwireError>();
    latest = withoutComments(lines).flatMap((line) => {
      try {
        return [parseEntry(line)];
      } catch (thrown) {
        leftOut.set(line, asError(thrown));
        listener.onError(inContext('a server was skipped', asError(thrown)));
        return [];
      }
    });
    void publish(latest, leftOut);
  };
}

/** A file that goes missing leaves the last list standing. */
async function followFile(path: string, listener: NamingListener, signal: AbortSignal): Promise<void> {
  const update = publisher(listener, signal);
  for (let known: string | undefined; !signal.aborted;) {
    try {
      const { mtimeMs, ctimeMs, size, ino } = await stat(path);
      const version = [mtimeMs, ctimeMs, size, ino].join();
      if (version !== known) update(decodeText(await readFile(path)).split(/\r\n?|\n/));
      known = version;
    } catch (thrown) {
      if (known !== 'unreadable') listener.onError(inContext(path, ioError('read it', thrown)));
      known = 'unreadable';
      listener.onAnswered();
    }
    await sleep(FILE_POLL_MS, undefined, { ref: false });
  }
}

function fixedList(lines: readonly string[], allAddresses = false): Naming {
  // These are the caller's own words, so a bad one is refused rather than skipped.
  if (withoutComments(lines).map(parseEntry).length === 0)
    throw invalid('address', lines, 'it lists no server');
  return (listener, signal) => {
    publisher(listener, signal, allAddresses)(lines);
  };
}

export function namingOf(target: Target): Naming {
  if (typeof target === 'function') {
    return (listener, signal) => {
      new Promise<void>((resolve) => {
        resolve(target(publisher(listener, signal), signal));
      }).catch((thrown: unknown) => {
        if (signal.aborted) return;
        listener.onError(inContext('the naming service', asError(thrown, 'IO')));
        listener.onAnswered();
      });
    };
  }
  if (Array.isArray(target)) return fixedList(target as string[]);
  const [, scheme, rest = ''] =
    (typeof target === 'string' && /^(?!unix:)(\w+):\/\/(.*)$/s.exec(target.trim())) || [];
  if (scheme === undefined || SCHEMES.some((known) => known === scheme)) {
    // A lone name is looked up at each connection, which then tries all of its addresses.
    const entry = { address: parseAddress(target), tag: '' };
    return (listener) => {
      listener.onServers([entry]);
    };
  }
  if (scheme === 'list' || scheme === 'dlist') return fixedList(rest.split(','));
  if (scheme === 'file' && rest !== '') return (listener, signal) => void followFile(rest, listener, signal);
  if (['dns', 'http', 'https'].includes(scheme)) {
    const authority = rest.replace(/\/.*/s, '');
    const complete = scheme === 'dns' || /:\d+$/.test(authority);
    return fixedList([complete ? authority : `${authority}:${scheme === 'http' ? 80 : 443}`], true);
  }
  throw invalid(
    'address',
    target,
    'a naming URL is list://, dlist://, file://PATH, dns://, http:// or https://',
  );
}
