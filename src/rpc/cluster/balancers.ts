import { checkInteger, invalid } from '../../core/checks.js';
import { anyOf } from '../../core/text.js';
import { md5Words, murmur32 } from './hashes.js';

/** What a balancer knows of a server. */
export interface Candidate {
  /** Its address, as text. */
  readonly name: string;
  readonly tag: string;
  /** How long a call to it would be expected to take now; undefined until one has been made. */
  expectedMs(): number | undefined;
}

/** Undefined if no server is usable. */
export type Picker<C> = (usable: (server: C) => boolean, requestCode: number) => C | undefined;

export interface Balancer {
  pickerOver<C extends Candidate>(servers: readonly C[]): Picker<C>;
  /** Set if a server needs a weight in its tag. */
  readonly weighted?: true;
  /** Set if a call needs a `requestCode`: makes one from a string. */
  readonly hash?: (key: string) => number;
}

type RingName = 'c_murmurhash' | 'c_md5' | 'c_ketama';
export type LoadBalancer =
  'rr' | 'wrr' | 'wr' | 'random' | 'la' | RingName | `${RingName}:replicas=${number}`;

/** 0 for a tag that is no weight. */
export const weightOf = (tag: string): number => (/^\d{1,9}$/.test(tag) ? Number(tag) : 0);

const ROUND_ROBIN: Balancer = {
  pickerOver(servers) {
    // A random start, so that many clients do not all begin with one server.
    let next = Math.floor(Math.random() * servers.length);
    return (usable) => {
      for (let left = servers.length; left > 0; left--) {
        const server = servers[(next = (next + 1) % servers.length)];
        if (server && usable(server)) return server;
      }
      return undefined;
    };
  },
};

/** Smooth weighted round robin, as in nginx, which spreads each server's calls out. */
const WEIGHTED_ROUND_ROBIN: Balancer = {
  weighted: true,
  pickerOver(servers) {
    const entries = servers.map((server) => ({ server, weight: weightOf(server.tag), current: 0 }));
    return (usable) => {
      let total = 0;
      let best: (typeof entries)[number] | undefined;
      for (const entry of entries) {
        if (!usable(entry.server)) continue;
        total += entry.weight;
        entry.current += entry.weight;
        if (!best || entry.current > best.current) best = entry;
      }
      if (best) best.current -= total;
      return best?.server;
    };
  },
};

function randomBy(weigh: (servers: readonly Candidate[]) => number[]): Balancer {
  return {
    pickerOver: (all) => (usable) => {
      const servers = all.filter(usable);
      const weights = weigh(servers);
      let point = Math.random() * weights.reduce((sum, weight) => sum + weight, 0);
      return servers.find((_, index) => (point -= weights[index] ?? 0) < 0) ?? servers.at(-1);
    },
  };
}

/** A slow server keeps this share of the best one's weight, so that its recovery is noticed. */
const LEAST_SHARE = 0.01;

function byLatency(servers: readonly Candidate[]): number[] {
  const times = servers.map((server) => server.expectedMs());
  const best = times.reduce((least: number, time) => Math.min(least, time ?? Infinity), Infinity);
  return times.map((time) => (time === undefined ? 1 : Math.max(LEAST_SHARE, (best / time) ** 2)));
}

function ring(name: RingName, replicas: number): Balancer {
  const hash = name === 'c_murmurhash' ? murmur32 : (text: string): number => md5Words(text)[0];
  const pointsOf = (address: string): number[] =>
    Array.from({ length: name === 'c_ketama' ? replicas / 4 : replicas }, (_, index) =>
      (name === 'c_ketama' ? md5Words : hash)(`${address}-${index}`),
    ).flat();
  const order = (a: string, b: string): number => a.localeCompare(b, 'en', { numeric: true });
  return {
    hash,
    pickerOver(servers) {
      const points = servers
        .flatMap((server) => pointsOf(server.name).map((point) => ({ point, server })))
        .sort(
          (a, b) =>
            a.point - b.point ||
            order(a.server.name, b.server.name) ||
            (a.server.tag < b.server.tag ? -1 : 1),
        );
      return (usable, code) => {
        let [low, high] = [0, points.length];
        while (low < high) {
          const middle = (low + high) >>> 1;
          if ((points[middle]?.point ?? 0) < code) low = middle + 1;
          else high = middle;
        }
        for (let step = 0; step < points.length; step++) {
          const server = points[(low + step) % points.length]?.server;
          if (server && usable(server)) return server;
        }
        return undefined;
      };
    },
  };
}

const PLAIN = new Map<unknown, Balancer>([
  ['rr', ROUND_ROBIN],
  ['wrr', WEIGHTED_ROUND_ROBIN],
  ['wr', { ...randomBy((servers) => servers.map(({ tag }) => weightOf(tag))), weighted: true }],
  ['random', randomBy((servers) => servers.map(() => 1))],
  ['la', randomBy(byLatency)],
]);

export function balancerOf(name: unknown = 'rr'): Balancer {
  const plain = PLAIN.get(name);
  if (plain) return plain;
  const [, kind, count = '100'] =
    (typeof name === 'string' && /^(c_murmurhash|c_md5|c_ketama)(?::replicas=(\d+))?$/.exec(name)) || [];
  if (kind === undefined)
    throw invalid(
      'loadBalancer',
      name,
      `it must be ${anyOf([...(PLAIN.keys() as Iterable<string>), 'c_murmurhash', 'c_md5', 'c_ketama'])}`,
    );
  const replicas = checkInteger('replicas', Number(count), 1, 10_000);
  if (kind === 'c_ketama' && replicas % 4 !== 0)
    throw invalid('replicas', replicas, 'for c_ketama it must be a multiple of 4', 4);
  return ring(kind as RingName, replicas);
}
