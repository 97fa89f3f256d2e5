// Safetensors in memory, for a program that has no files or has the bytes already.
import { asBytes, type Bytes } from '../core/buffer/bytes.js';
import { IOBuf } from '../core/buffer/iobuf.js';
import { checkObject } from '../core/checks.js';
import { arrayClass } from '../core/tensor/dtype.js';
import { Tensor } from '../core/tensor/tensor.js';
import { variableMap, type NamedVariables } from '../core/tensor/variable.js';
import { MemoryCursor } from './cursor.js';
import { elementsIn } from './layout.js';
import {
  checkMetadata,
  describeSafetensors,
  headerSizeIn,
  LENGTH_SIZE,
  safetensorsLayout,
} from './safetensors.js';

/** What `decodeSafetensors` finds in a file's bytes. */
export interface DecodedSafetensors {
  /** The tensors by name, in the file's order. */
  readonly tensors: Map<string, Tensor>;
  /** The entries of `__metadata__` that are text, as the format requires, in the file's order. */
  readonly metadata: ReadonlyMap<string, string>;
}

/** Options for `encodeSafetensors`. */
export interface EncodeSafetensorsOptions {
  /** What to store as the file's `__metadata__`. */
  readonly metadata?: ReadonlyMap<string, string> | Readonly<Record<string, string>>;
}

/**
 * Reads the bytes of a safetensors file. Each tensor shares `bytes`, with no copy, unless its elements are not aligned
 * there. It throws `BAD_FILE`, with the offset of the fault, if the bytes break the format's rules.
 */
export function decodeSafetensors(bytes: Bytes): DecodedSafetensors {
  const file = asBytes('bytes', bytes);
  const cursor = new MemoryCursor(file);
  const headerSize = headerSizeIn(cursor.view("the header's length", LENGTH_SIZE));
  const header = describeSafetensors(cursor.view('the header', headerSize), cursor);
  const tensors = new Map<string, Tensor>();
  for (const { name, dtype, shape, offset, byteLength } of header.tensors) {
    const elements = file.subarray(offset, offset + byteLength);
    const aligned = elements.byteOffset % arrayClass(dtype).BYTES_PER_ELEMENT === 0;
    tensors.set(name, Tensor.wrap(aligned ? elements : new Uint8Array(elements), shape, { dtype }));
  }
  return { tensors, metadata: header.metadata ?? new Map() };
}

/**
 * Returns the bytes of a safetensors file that holds these tensors, which are copied and must be in host memory. It
 * throws `UNSUPPORTED`, with the tensor's name, for one that the format cannot hold.
 */
export function encodeSafetensors(
  tensors: NamedVariables,
  options: EncodeSafetensorsOptions = {},
): Uint8Array {
  const variables = variableMap('tensors', tensors);
  checkObject('options', options);
  const file = new IOBuf();
  try {
    for (const { lead, names } of safetensorsLayout(variables, checkMetadata(options.metadata)))
      file.appendRef(lead).appendMove(elementsIn(variables, names));
    return file.toBytes();
  } finally {
    file.dispose();
  }
}
