// A server's counts and latencies: under brpc's names, so that the same dashboards work, and with labels.
import { BUCKETS } from './method-stats.js';
import type { ServerState } from './server-state.js';
import type { ServedMethod } from './services.js';

const QUANTILES = [0.8, 0.9, 0.99, 0.999, 0.9999, 1];

/** As brpc turns `example.EchoService.Echo` into `example_echo_service_echo`. */
function underscored(name: string): string {
  return name
    .replace(/(?<=[^A-Z])(?=[A-Z])/g, '_')
    .replace(/[^a-z\d]+/gi, '_')
    .toLowerCase();
}

/** A scraper refuses a page on which a name comes twice, as `Get` and `GetCount` would make one. */
function brpcNames({ port, services }: ServerState): [string, ServedMethod][] {
  const taken = new Set<string>();
  const family = (base: string): string[] =>
    ['', '_sum', '_count', '_error', '_concurrency'].map((suffix) => base + suffix);
  return services.methods.map((method) => {
    let name = `rpc_server_${port}_${underscored(method.fullName)}`;
    while (family(name).some((member) => taken.has(member))) name += '_2';
    for (const member of family(name)) taken.add(member);
    return [name, method];
  });
}

const metric = (name: string, type: string, lines: readonly string[]): string[] => [
  `# TYPE ${name} ${type}`,
  ...lines.map((line) => name + line),
];

/** Latencies are in microseconds. */
function brpcMetrics(server: ServerState): string[] {
  return [
    ...metric(`rpc_server_${server.port}_connection_count`, 'gauge', [` ${server.connections.length}`]),
    ...metric(`rpc_server_${server.port}_concurrency`, 'gauge', [` ${server.running}`]),
    ...brpcNames(server).flatMap(([name, { stats }]) => {
      const recent = stats.recent();
      const quantiles = QUANTILES.map(
        (quantile) => `{quantile="${quantile}"} ${recent.percentile(100 * quantile)}`,
      );
      return [
        ...metric(name, 'summary', [...quantiles, `_sum ${stats.totalMicros}`, `_count ${stats.count}`]),
        ...metric(`${name}_error`, 'counter', [` ${stats.errors}`]),
        ...metric(`${name}_concurrency`, 'gauge', [` ${stats.running}`]),
      ];
    }),
  ];
}

/** Only the names of the server's own methods become labels, and never a client's text. */
function labelledMetrics({ services: { methods } }: ServerState): string[] {
  const each = (linesOf: (method: ServedMethod, labels: string) => string[]): string[] =>
    methods.flatMap((method) => {
      const { name, fullName } = method;
      return linesOf(
        method,
        `service=${JSON.stringify(name.service)},method=${JSON.stringify(name.method || fullName)}`,
      );
    });
  const calls = each(({ stats }, labels) =>
    [...stats.outcomes].flatMap(([protocol, counts]) =>
      Array.from(counts, ([code, count]) => `{${labels},protocol="${protocol}",code="${code}"} ${count}`),
    ),
  );
  const durations = each(({ stats }, labels) => {
    let count = 0;
    const buckets = Array.from(
      stats.buckets,
      (own, index) => `_bucket{${labels},le="${BUCKETS[index] ?? '+Inf'}"} ${(count += own)}`,
    );
    return [...buckets, `_sum{${labels}} ${stats.totalSeconds}`, `_count{${labels}} ${count}`];
  });
  return [
    ...metric('tensorwire_server_calls_total', 'counter', calls),
    ...metric(
      'tensorwire_server_calls_in_progress',
      'gauge',
      each(({ stats }, labels) => [`{${labels}} ${stats.running}`]),
    ),
    ...metric('tensorwire_server_call_duration_seconds', 'histogram', durations),
  ];
}

/** Prometheus's text format. */
export const prometheusText = (server: ServerState): string =>
  [...brpcMetrics(server), ...labelledMetrics(server), ''].join('\n');

/** A method's figures, by the names that brpc gives them. Latencies are in microseconds. */
export function figuresOf({ stats, maxConcurrency }: ServedMethod): [string, number][] {
  const recent = stats.recent();
  return Object.entries({
    count: stats.count,
    error: stats.errors,
    latency: Math.round(recent.mean || 0),
    ...Object.fromEntries(
      [50, 90, 99, 99.9].map((percent) => [
        `latency_${String(percent).replace('.', '')}`,
        recent.percentile(percent),
      ]),
    ),
    max_latency: recent.max,
    concurrency: stats.running,
    ...(maxConcurrency < Infinity && { max_concurrency: maxConcurrency }),
  });
}

/** What brpc calls its bvars. */
export function variablesOf(server: ServerState): [string, number][] {
  const { port, connections, running } = server;
  return [
    ['pid', process.pid],
    ['process_memory_resident', process.memoryUsage.rss()],
    ['process_uptime', process.uptime()],
    [`rpc_server_${port}_connection_count`, connections.length],
    [`rpc_server_${port}_concurrency`, running],
    ...brpcNames(server).flatMap(([name, method]) =>
      figuresOf(method).map(([figure, value]): [string, number] => [`${name}_${figure}`, value]),
    ),
  ];
}
