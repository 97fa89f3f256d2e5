// Usage: cat RESULTS.jsonl... | node bench/chart.js > docs/benchmarks.svg
// Draws each main workload's ratio to tuned brpc as a bar. A line spans all the runs, which may be of several machines.
import { text } from 'node:stream/consumers';
import { median } from './measure.js';

const [LEFT, TOP, ROW, SCALE] = [130, 60, 26, 170];

const results = (await text(process.stdin))
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line));
const against = (peer, workload) =>
  results.filter((each) => each.peer === peer && each.workload === workload);
const names = new Set(
  results.filter(({ peer, target }) => peer === 'brpc-tuned' && target).map(({ workload }) => workload),
);
if (names.size === 0) throw new Error('the input has no ratio to brpc-tuned; set BRPC_ROOT');

const rows = Array.from(names, (workload) => {
  const [brpc, loop] = [against('brpc-tuned', workload), against('socket-loop', workload)];
  const ends = brpc.flatMap(({ range }) => range);
  return {
    workload,
    ratio: median(brpc.map(({ ratio }) => ratio)),
    low: Math.min(...ends),
    high: Math.max(...ends),
    ceiling: median(loop.map(({ theirs }, machine) => theirs / brpc[machine].theirs)),
  };
});

const most = Math.ceil(Math.max(...rows.flatMap(({ high, ceiling = 0 }) => [high, ceiling])));
const x = (ratio) => Math.round(LEFT + SCALE * ratio);
const [width, bottom] = [x(most) + 110, TOP + ROW * rows.length];

const grid = Array.from({ length: most + 1 }, (_, ratio) => [
  `<path d="M${x(ratio)} ${TOP - 4}V${bottom}" stroke="${ratio === 1 ? '#555' : '#ddd'}"/>`,
  `<text x="${x(ratio)}" y="${bottom + 16}" text-anchor="middle">${ratio}x</text>`,
]);

const bars = rows.map(({ workload, ratio, low, high, ceiling }, index) => {
  const y = TOP + ROW * index;
  return [
    `<text x="${LEFT - 8}" y="${y + 14}" text-anchor="end">${workload}</text>`,
    `<rect x="${LEFT}" y="${y}" width="${x(ratio) - LEFT}" height="18" fill="#7fb2e0"/>`,
    `<path d="M${x(low)} ${y + 4}v10m0 -5H${x(high)}m0 -5v10" stroke="#000" fill="none"/>`,
    ...(ceiling ? [`<circle cx="${x(ceiling)}" cy="${y + 9}" r="4" fill="#e08a20"/>`] : []),
    `<text x="${width - 10}" y="${y + 14}" text-anchor="end">${low.toFixed(2)} to ${high.toFixed(2)}</text>`,
  ];
});

console.log(
  [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${bottom + 28}" font-family="sans-serif" font-size="13">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    '<text x="10" y="22">Speed as a multiple of tuned brpc, with the same kernel settings on both sides.</text>',
    '<text x="10" y="40">A bar is the median, a line spans the runs, and a dot is a bare socket loop.</text>',
    ...grid.flat(),
    ...bars.flat(),
    '</svg>',
  ].join('\n'),
);
