// Usage: npm run -s bench -- --json | node bench/chart.js > docs/benchmarks.svg
// Draws each ratio to tuned brpc as a bar, with a mark at its target.
import { text } from 'node:stream/consumers';

const [LEFT, TOP, ROW, SCALE] = [130, 44, 26, 170];

const rows = (await text(process.stdin))
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line))
  .filter(({ peer, target }) => peer === 'brpc-tuned' && target);
if (rows.length === 0) throw new Error('the input has no ratio to brpc-tuned; set BRPC_ROOT');

const most = Math.ceil(Math.max(...rows.flatMap(({ ratio, target }) => [ratio, target])));
const x = (ratio) => Math.round(LEFT + SCALE * ratio);
const [width, bottom] = [x(most) + 70, TOP + ROW * rows.length];

const grid = Array.from({ length: most + 1 }, (_, ratio) => [
  `<path d="M${x(ratio)} ${TOP - 4}V${bottom}" stroke="${ratio === 1 ? '#555' : '#ddd'}"/>`,
  `<text x="${x(ratio)}" y="${bottom + 16}" text-anchor="middle">${ratio}x</text>`,
]);

const bars = rows.map(({ workload, ratio, target }, index) => {
  const y = TOP + ROW * index;
  return [
    `<text x="${LEFT - 8}" y="${y + 14}" text-anchor="end">${workload}</text>`,
    `<rect x="${LEFT}" y="${y}" width="${x(ratio) - LEFT}" height="18" fill="${ratio >= target ? '#2a6fb0' : '#e0a040'}"/>`,
    `<path d="M${x(target)} ${y - 2}v22" stroke="#000" stroke-width="2"/>`,
    `<text x="${width - 10}" y="${y + 14}" text-anchor="end">${ratio.toFixed(2)}x</text>`,
  ];
});

console.log(
  [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${bottom + 28}" font-family="sans-serif" font-size="13">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    '<text x="10" y="22">Speed as a multiple of tuned brpc. A black mark is the target; orange bars miss it.</text>',
    ...grid.flat(),
    ...bars.flat(),
    '</svg>',
  ].join('\n'),
);
