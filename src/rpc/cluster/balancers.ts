import { checkInteger, invalid } from '../../core/checks.js';
import { anyOf, show } from '../../core/text.js';
import { md5Words, murmur32 } from './hashes.js';
import type { RecoverySettings } from './recovery.js';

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
  /** Set if it asks for `expectedMs`. */
  readonly timed?: true;
  /** Set if calls are throttled after every server has been down. */
  readonly recovery?: RecoverySettings;
}

/** The balancers that choose a server by a consistent hash of the call's `requestCode`. */
type RingName = 'c_murmurhash' | 'c_md5' | 'c_ketama';
/** brpc's balancers: round robin (`rr`), `random`, their weighted forms, latency-aware (`la`), and the hashes. */
type BalancerName = 'rr' | 'wrr' | 'wr' | 'random' | 'la' | RingName;
/** A balancer's name, optionally with brpc's parameters, as in `rr:min_working_instances=6 hold_seconds=10`. */
export type LoadBalancer = BalancerName | `${BalancerName}:${string}`;

const PARAMETERS = ['replicas', 'min_working_instances', 'hold_seconds'] as const;
type Parameters = Partial<Record<(typeof PARAMETERS)[number], number>>;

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

function ring(name: RingName, parameters: Parameters): Balancer {
  const replicas = checkInteger('replicas', parameters.replicas ?? 100, 1, 10_000);
  if (name === 'c_ketama' && replicas % 4 !== 0)
    throw invalid('replicas', replicas, 'for c_ketama it must be a multiple of 4', 4);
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

function recovering(balancer: Balancer, parameters: Parameters): Balancer {
  const { replicas, min_working_instances: minWorking, hold_seconds: holdSeconds } = parameters;
  if (replicas !== undefined) throw invalid('replicas', replicas, 'only a consistent hash has them');
  if (minWorking === undefined && holdSeconds === undefined) return balancer;
  const recovery = {
    minWorking: checkInteger('min_working_instances', minWorking, 1),
    holdMs: 1000 * checkInteger('hold_seconds', holdSeconds, 1),
  };
  return { ...balancer, recovery };
}

/** As in brpc, all but `rr` and `random` pass over the parameters that they have no use for. */
const BALANCERS: Record<BalancerName, (parameters: Parameters) => Balancer> = {
  rr: (parameters) => recovering(ROUND_ROBIN, parameters),
  wrr: () => WEIGHTED_ROUND_ROBIN,
  wr: () => ({ ...randomBy((servers) => servers.map(({ tag }) => weightOf(tag))), weighted: true }),
  random: (parameters) =>
    recovering(
      randomBy((servers) => servers.map(() => 1)),
      parameters,
    ),
  la: () => ({ ...randomBy(byLatency), timed: true }),
  c_murmurhash: (parameters) => ring('c_murmurhash', parameters),
  c_md5: (parameters) => ring('c_md5', parameters),
  c_ketama: (parameters) => ring('c_ketama', parameters),
};

export function balancerOf(given: unknown = 'rr'): Balancer {
  const [, written = '', rest = ''] =
    (typeof given === 'string' && /^\s*(\w+)\s*(?::(.*))?$/s.exec(given)) || [];
  const name = written.toLowerCase();
  if (!Object.hasOwn(BALANCERS, name))
    throw invalid('loadBalancer', given, `it must be ${anyOf(Object.keys(BALANCERS))}`);
  const parameters: Parameters = {};
  for (const pair of rest.match(/\S+/g) ?? []) {
    const [, key, value] = /^(\w+)=([+-]?\d+)$/.exec(pair) ?? [];
    const known = PARAMETERS.find((parameter) => parameter === key);
    const rule = `${show(pair)} must be KEY=NUMBER, where KEY is ${anyOf(PARAMETERS)}; spaces go between such pairs`;
    if (known === undefined) throw invalid('loadBalancer', given, rule);
    parameters[known] = Number(value);
  }
  return BALANCERS[name as BalancerName](parameters);
}
