// Whether encoding takes the same time at any size, which it can only if it copies nothing.
import { Tensor } from 'tensorwire';
import { encodeVariable } from 'tensorwire/paddle';

/** Microseconds to encode, and let go of, a tensor of this size. */
export function encodeMicros(bytes, seconds) {
  const tensor = Tensor.wrap(new Float32Array(bytes / 4));
  const start = performance.now();
  let count = 0;
  for (; performance.now() - start < seconds * 1000; count++) {
    const { attachment } = encodeVariable('w', tensor);
    if (attachment.length < bytes) throw new Error('the attachment lacks the tensor');
    attachment.dispose();
  }
  return ((performance.now() - start) * 1000) / count;
}
