/** Copies row `slots[i]` of `from` to row `i` of `to`. Rows are `rowBytes` long, and keep every bit. */
export function gatherRows(from: Uint8Array, slots: Uint32Array, rowBytes: number, to: Uint8Array): void {
  // A view for each row costs more than copying a short one a word at a time.
  if (rowBytes > 256 || (rowBytes | from.byteOffset | to.byteOffset) % 4 !== 0) {
    for (let index = 0; index < slots.length; index++) {
      const start = (slots[index] ?? 0) * rowBytes;
      to.set(from.subarray(start, start + rowBytes), index * rowBytes);
    }
    return;
  }
  const [source, target] = [from, to].map(
    ({ buffer, byteOffset, length }) => new Int32Array(buffer, byteOffset, length / 4),
  ) as [Int32Array, Int32Array];
  const words = rowBytes / 4;
  for (let index = 0, next = 0; index < slots.length; index++) {
    for (let at = (slots[index] ?? 0) * words, end = at + words; at < end; at++)
      target[next++] = source[at] ?? 0;
  }
}
