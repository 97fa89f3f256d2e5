// Usage: npm run gpu [-- --runs 5 --seconds 2]  The device suite, and then the benchmark, on cuda:0.
// docs/gpu.md has the method.
import { parseArgs } from 'node:util';
import { listGpus, Tensor } from 'tensorwire';
import { fail, run } from '../scripts/tools.js';
import { neighbour } from '../test/device/double.js';
import { tensorwire } from './contenders.js';
import { interleaved, median, MiB, rounded } from './measure.js';
import { race } from './race.js';

const TARGET = 0.9;
const COPY_BYTES = 256 * MiB;

const { values } = parseArgs({
  options: {
    runs: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '2' },
    'with-tests': { type: 'boolean' },
  },
});

async function compare(name, contenders, sample) {
  const [ours, theirs] = (await interleaved(Object.values(contenders), values.runs, sample)).map(median);
  const verdict = `ratio ${(ours / theirs).toFixed(2)}  target ${TARGET} ${ours / theirs >= TARGET ? 'met' : 'MISSED'}`;
  console.log(
    `${name}: ${rounded(ours)} GB/s, ${Object.keys(contenders)[1]} ${rounded(theirs)} GB/s, ${verdict}`,
  );
}

async function comparePinned() {
  const [host, target] = [{ pinned: true }, { device: 'cuda:0' }].map((options) =>
    Tensor.zeros('uint8', [COPY_BYTES], options),
  );
  const ours = async (count) => {
    await target.copyFrom(host);
    const start = performance.now();
    for (let done = 0; done < count; done++) await target.copyFrom(host);
    return (performance.now() - start) / 1000;
  };
  const bare = (count) => neighbour.bareCopies(COPY_BYTES, count);
  const count = Math.ceil(values.seconds / bare(1));
  await compare(
    'pinned to GPU, 256 MiB',
    { ours, 'a bare driver copy': bare },
    async (copy) => (count * COPY_BYTES) / (await copy(count)) / 1e9,
  );
}

const [gpu] = listGpus();
if (!gpu) fail('there is no GPU; "tensorwire devices" says why');
if (values['with-tests']) run(process.execPath, ['test/run.js', 'device/gpu.test']);
console.log(gpu.name);
await comparePinned();
const [toGpu, toCpu] = ['cuda:0', 'cpu'].map((device) => tensorwire(`--device=${device}`));
await compare('wire to GPU, 16 MiB', { toGpu, 'wire to CPU': toCpu }, (peer) =>
  race([peer], { bytes: 16 * MiB, inFlight: 2 }, values).then(([{ value }]) => value),
);
