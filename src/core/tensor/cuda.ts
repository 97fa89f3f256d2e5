// `tensorwire/cuda`: GPU memory handed to and from other libraries and processes, with no copy.
import { checkFunction, checkInteger, checkObject, invalid } from '../checks.js';
import { checkGpu, gpuWithUuid, listGpus, ordinalOf, type CudaDevice } from '../device/device.js';
import { cuda, submit, tokenFor } from '../device/native.js';
import { DeviceSpan } from '../device/span.js';
import { asError, inContext } from '../errors.js';
import { checkDType, elementBits, type DType } from './dtype.js';
import type { Lod } from './lod.js';
import type { Shape } from './shape.js';
import { checkSpec, Tensor } from './tensor.js';

/** Describes the GPU memory that `wrapDevicePointer` is given. */
export interface WrapPointerOptions<D extends DType = DType> {
  /** The type of the elements. The pointer must be aligned to their size. */
  readonly dtype: D;
  /** The size of each dimension. The elements must be contiguous and row-major. */
  readonly shape: Shape;
  /** The offsets that divide the rows into sequences. The default is none. */
  readonly lod?: Lod;
  /** The GPU that the memory is on. */
  readonly device: CudaDevice;
  /**
   * The object that keeps the memory alive, or null if it is never freed. It is held until the tensor is gone and every
   * copy from the memory has finished.
   */
  readonly owner: unknown;
  /** The `CUstream` that the owner works on, for which each copy waits first. The default is CUDA's default stream. */
  readonly stream?: bigint;
  /** Runs once, when tensorwire has let go of the owner and its memory. */
  readonly onRelease?: () => void;
}

/** All that another process needs to open a GPU tensor with `importIpcHandle`. It can be sent as JSON. */
export interface IpcHandle {
  /** The 64 bytes of a `CUipcMemHandle`, in hex. They name a whole allocation. */
  readonly handle: string;
  /** Where the tensor starts in the handle's allocation, in bytes. */
  readonly offset: number;
  /** The type of the tensor's elements. */
  readonly dtype: DType;
  /** The size of each of the tensor's dimensions. */
  readonly shape: Shape;
  /** The offsets that divide the tensor's rows into sequences, if it has any. */
  readonly lod?: Lod;
  /** The exporter's name for the GPU. The importer uses it only if there is no `uuid`. */
  readonly device: CudaDevice;
  /** The GPU's identity, by which the importer finds it. `exportIpcHandle` always sets it. */
  readonly uuid?: string;
}

/** It means the stream of whichever thread uses it, and ours is not the owner's. */
const PER_THREAD_STREAM = 2n;

function checkAddress(field: string, value: unknown): bigint {
  if (typeof value === 'bigint' && BigInt.asUintN(64, value) === value) return value;
  throw invalid(field, value, 'it must be a bigint of 64 unsigned bits');
}

function spanOf(tensor: unknown): DeviceSpan {
  if (tensor instanceof Tensor && tensor.elements instanceof DeviceSpan) return tensor.elements;
  throw invalid('tensor', tensor, 'it must be a Tensor on a GPU');
}

/**
 * Resolves with a GPU tensor's address in the device's primary context, once the work queued for it is done. The
 * address is valid for as long as you keep the tensor and do not dispose of it.
 */
export async function devicePointer(tensor: Tensor): Promise<bigint> {
  const span = spanOf(tensor);
  await span.ready();
  return cuda.cudaAddress(span.handle) + BigInt(span.offset);
}

/** Makes a tensor over another library's GPU memory, with no copy. It throws if the driver does not know the range. */
export function wrapDevicePointer<D extends DType>(
  pointer: bigint,
  options: WrapPointerOptions<D>,
): Tensor<D> {
  checkObject('options', options);
  const { dtype, shape, owner, stream = 0n, onRelease } = options;
  const size = Math.ceil(elementBits(checkDType('dtype', dtype)) / 8);
  const spec = checkSpec(dtype, shape, options);
  if (checkAddress('pointer', pointer) % BigInt(size) !== 0n)
    throw invalid('pointer', pointer, `${dtype} needs a multiple of ${size}`, size);
  if (checkAddress('stream', stream) === PER_THREAD_STREAM)
    throw invalid('stream', stream, "that is each thread's own stream; give one that any thread can name");
  if (owner === undefined)
    throw invalid('owner', owner, 'give what keeps the memory alive, or null if it is never freed');
  if (onRelease !== undefined) checkFunction('onRelease', onRelease);
  const device = checkGpu(options.device);
  const loan = { owner, onRelease };
  try {
    const token = tokenFor(loanEnding(loan));
    const memory = cuda.cudaWrap(ordinalOf(device), pointer, spec.byteLength, stream, token);
    return Tensor.adopt(spec, DeviceSpan.over(device, memory, spec.byteLength));
  } catch (thrown) {
    loan.onRelease = undefined;
    const context = `pointer 0x${pointer.toString(16)} is not ${spec.byteLength} bytes on ${device}`;
    throw inContext(context, asError(thrown), { field: 'pointer', value: pointer });
  }
}

/** A closure of its own, so that it keeps the owner and nothing else. */
const loanEnding = (loan: Pick<WrapPointerOptions, 'owner' | 'onRelease'>) => (): void => loan.onRelease?.();

/**
 * Makes a handle with which another process can share a GPU tensor. Keep the tensor until every process that opened the
 * handle has closed it. The pool never reuses exported memory.
 */
export async function exportIpcHandle(tensor: Tensor): Promise<IpcHandle> {
  const span = spanOf(tensor);
  if (span.length === 0) throw invalid('tensor', tensor, 'an empty tensor has no memory to export');
  await submit(cuda.cudaExport, span.handle);
  const { handle, offset } = cuda.cudaExported(span.handle);
  const { dtype, shape, lod } = tensor;
  return {
    handle: handle.toString('hex'),
    offset: offset + span.offset,
    dtype,
    shape,
    lod,
    device: span.device,
    uuid: listGpus()[ordinalOf(span.device)]?.uuid,
  };
}

/**
 * Opens a tensor that another process has exported, sharing its GPU memory. Disposing of the tensor closes the handle.
 * It rejects with `DEVICE` if this process cannot see that GPU.
 */
export async function importIpcHandle(exported: IpcHandle): Promise<Tensor> {
  checkObject('handle', exported);
  const { handle, offset, dtype, shape, uuid } = exported;
  if (typeof handle !== 'string' || !/^[\da-f]{128}$/i.test(handle))
    throw invalid('handle', handle, 'it must be 64 bytes in hex', 128);
  const spec = checkSpec(checkDType('dtype', dtype), shape, exported);
  const device = uuid === undefined ? checkGpu(exported.device) : gpuWithUuid(uuid);
  const memory = cuda.cudaImport(
    ordinalOf(device),
    Buffer.from(handle, 'hex'),
    checkInteger('offset', offset),
    spec.byteLength,
  );
  const tensor = Tensor.adopt(spec, DeviceSpan.over(device, memory, spec.byteLength));
  try {
    await tensor.ready();
    return tensor;
  } catch (thrown) {
    tensor.dispose();
    throw inContext('the IPC handle', asError(thrown), { field: 'handle' });
  }
}
