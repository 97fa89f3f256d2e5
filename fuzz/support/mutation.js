// Changes to an input that know its structure. libFuzzer's own mutations supply the ones that do not.
import { placesIn, readTree, varint, writeTree } from './structure.js';

const EDGES = [7n, 16n, 31n, 32n, 53n, 63n].flatMap((bits) => [(1n << bits) - 1n, 1n << bits]);

function someNumber(random, near = 0n) {
  const small = BigInt(random.below(40));
  return random.pick([
    small,
    small % 4n,
    -1n - (small % 2n),
    near + 1n,
    near - 1n,
    2n * near,
    random.pick(EDGES),
  ]);
}

function newField(random) {
  const field = 1 + random.below(random.pick([6, 24]));
  const numbers = Array.from({ length: random.below(4) }, () => varint(someNumber(random)));
  return random.below(2)
    ? { field, number: someNumber(random) }
    : { field, wireType: 2, children: [{ bytes: Buffer.concat(numbers) }] };
}

function changeTree(nodes, random, mutateBytes) {
  const places = placesIn(nodes);
  const [list, index] = random.pick(places);
  const node = list[index];
  const [otherList, otherIndex] = random.pick(places);
  const choice = random.below(10);
  if (choice === 0) list.splice(index, 1);
  else if (choice === 1) list.splice(random.below(list.length + 1), 0, node);
  else if (choice === 2) list.splice(index, 0, { bytes: writeTree([otherList[otherIndex]]) });
  else if (choice === 3) list.splice(index + random.below(2), 0, newField(random));
  else if (choice === 4 && node.field) node.field = newField(random).field;
  else if (node.magic) list.splice(random.below(list.length), 0, ...list.splice(index, 1));
  else if (node.children) node.children = [{ bytes: mutateBytes(writeTree(node.children)) }];
  else if (node.bytes) node.bytes = mutateBytes(node.bytes);
  else node.number = someNumber(random, node.number);
}

/** `mutate(bytes, maxSize)` is libFuzzer's mutator. The first byte, which picks the route, mostly stays. */
export function mutated(input, random, mutate) {
  const mutateBytes = (bytes) => mutate(bytes, bytes.length + random.pick([8, 64, 512]));
  if (input.length === 0 || random.below(200) === 0) return mutateBytes(input);
  const [route, bytes] = [input.subarray(0, 1), input.subarray(1)];
  const nodes = readTree(bytes);
  if (!nodes[0].magic || random.below(5) === 0) return Buffer.concat([route, mutateBytes(bytes)]);
  changeTree(nodes, random, mutateBytes);
  return Buffer.concat([route, writeTree(nodes)]);
}

/** About `size` bytes longer: a frame, a field or a run of bytes is repeated. The same `random` picks the same part. */
export function stretched(bytes, random, size) {
  const nodes = readTree(bytes);
  const [list, index] = random.pick(placesIn(nodes));
  const whole = writeTree([list[index]]);
  if (whole.length === 0) return bytes;
  const start = list[index].bytes ? random.below(whole.length) : 0;
  const length = list[index].bytes ? 1 + random.below(random.pick([1, 4, 16, 128])) : whole.length;
  const part = whole.subarray(start, start + length);
  const repeats = Buffer.alloc(size - (size % part.length), part);
  list[index] = { bytes: Buffer.concat([whole.subarray(0, start), repeats, whole.subarray(start)]) };
  return writeTree(nodes);
}
