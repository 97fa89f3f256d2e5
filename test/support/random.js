/** A small seeded generator (xorshift), so that a failure can be run again from its seed. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b1) || 1;
  const below = (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.floor(((state >>> 0) / 2 ** 32) * bound);
  };
  const pick = (items) => items[below(items.length)];
  const bytes = (length, alphabet) => {
    const result = new Uint8Array(length);
    for (let index = 0; index < length; index++) result[index] = alphabet ? pick(alphabet) : below(256);
    return result;
  };
  return { below, pick, bytes };
}
