// What a server says about itself, under brpc's names so that the same dashboards work.
import type { ServedMethod } from './services.js';

interface Snapshot {
  readonly port: number;
  readonly connections: number;
  readonly running: number;
  readonly methods: readonly ServedMethod[];
}

const QUANTILES = [0.8, 0.9, 0.99, 0.999, 0.9999, 1];

/** As brpc turns `example.EchoService.Echo` into `example_echo_service_echo`. */
function underscored(name: string): string {
  return name
    .replace(/(?<=[^A-Z])(?=[A-Z])/g, '_')
    .replace(/[^a-z\d]+/gi, '_')
    .toLowerCase();
}

/** Prometheus's text format. Latencies are in microseconds. */
function metricsPage({ port, connections, running, methods }: Snapshot): string {
  const metric = (name: string, type: string, lines: readonly string[]): string[] => [
    `# TYPE ${name} ${type}`,
    ...lines.map((line) => name + line),
  ];
  const server = `rpc_server_${port}`;
  const names = new Set<string>();
  const lines = methods.flatMap(({ fullName: method, stats }) => {
    let name = `${server}_${underscored(method)}`;
    // A scraper refuses a page on which a name comes twice, as `Get` and `GetCount` would make one.
    const family = (base: string): string[] =>
      ['', '_sum', '_count', '_error', '_concurrency'].map((suffix) => base + suffix);
    while (family(name).some((member) => names.has(member))) name += '_2';
    for (const member of family(name)) names.add(member);
    const recent = stats.recent();
    const quantiles = QUANTILES.map(
      (quantile) => `{quantile="${quantile}"} ${recent.percentile(100 * quantile)}`,
    );
    return [
      ...metric(name, 'summary', [...quantiles, `_sum ${stats.totalMicros}`, `_count ${stats.count}`]),
      ...metric(`${name}_error`, 'counter', [` ${stats.errors}`]),
      ...metric(`${name}_concurrency`, 'gauge', [` ${stats.running}`]),
    ];
  });
  return [
    ...metric(`${server}_connection_count`, 'gauge', [` ${connections}`]),
    ...metric(`${server}_concurrency`, 'gauge', [` ${running}`]),
    ...lines,
    '',
  ].join('\n');
}

function statusPage({ connections, running, methods }: Snapshot): string {
  const sections = methods.map(({ fullName: name, stats, maxConcurrency }) => {
    const recent = stats.recent();
    return [
      `[${name}]`,
      `count: ${stats.count}`,
      `error: ${stats.errors}`,
      `latency: ${Math.round(recent.mean || 0)}`,
      ...[50, 90, 99, 99.9].map(
        (percent) => `latency_${String(percent).replace('.', '')}: ${recent.percentile(percent)}`,
      ),
      `max_latency: ${recent.max}`,
      `concurrency: ${stats.running}`,
      ...(maxConcurrency < Infinity ? [`max_concurrency: ${maxConcurrency}`] : []),
    ].join('\n');
  });
  return `${[`connection_count: ${connections}\nconcurrency: ${running}`, ...sections].join('\n\n')}\n`;
}

export const PAGES = new Map([
  ['/status', statusPage],
  ['/brpc_metrics', metricsPage],
  ['/metrics', metricsPage],
]);
