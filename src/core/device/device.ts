import { invalid } from '../checks.js';
import { asError, fieldError } from '../errors.js';
import { cuda, receiveToken } from './native.js';

/** The name of a GPU in this process, such as `cuda:0`. */
export type CudaDevice = `cuda:${number}`;

/** Where a tensor's memory is: `cpu`, or a GPU such as `cuda:0`. */
export type Device = 'cpu' | CudaDevice;

/** A GPU, as `listGpus` describes it. */
export interface GpuInfo {
  /** The name to pass as a `device` option. Another process may number its GPUs differently. */
  readonly device: CudaDevice;
  /** The product name that the driver reports. */
  readonly name: string;
  /** The GPU's identity, which is the same in every process. `nvidia-smi -L` prints it after `GPU-` or `MIG-`. */
  readonly uuid: string;
  /** The size of the GPU's memory, in bytes. */
  readonly totalMemory: number;
}

interface GpuProbe {
  readonly gpus: readonly GpuInfo[];
  /** Why there are none, if there are none. */
  readonly reason: string;
}

let probe: GpuProbe | undefined;

const uuidText = (bytes: Buffer): string =>
  bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');

/** The first call loads the driver. */
export function surveyGpus(): GpuProbe {
  if (probe) return probe;
  try {
    const gpus = cuda
      .cudaOpen(receiveToken)
      .map(({ name, uuid, totalMemory }, ordinal) =>
        Object.freeze({ device: `cuda:${ordinal}` as const, name, uuid: uuidText(uuid), totalMemory }),
      );
    return (probe = { gpus, reason: 'the CUDA driver finds no GPU' });
  } catch (thrown) {
    return (probe = { gpus: [], reason: asError(thrown).message });
  }
}

/** Lists the GPUs that this process can use. The list is empty where there is no CUDA driver. */
export function listGpus(): GpuInfo[] {
  return [...surveyGpus().gpus];
}

export const isDeviceName = (name: unknown): name is Device =>
  typeof name === 'string' && /^(cpu|cuda:(0|[1-9]\d*))$/.test(name);

export const ordinalOf = (device: CudaDevice): number => Number(device.slice('cuda:'.length));

/** Checks only the spelling, as for a device of some other machine. */
export function checkDeviceName(device: unknown, field = 'device'): Device {
  if (isDeviceName(device)) return device;
  throw invalid(field, device, 'it must be "cpu", or a GPU as in "cuda:0"');
}

/** Throws unless the device is there. Nothing ever falls back to the CPU. */
export function checkDevice(given: unknown = 'cpu', field = 'device'): Device {
  const device = given === 'cpu' ? given : checkDeviceName(given, field);
  if (device === 'cpu') return device;
  const { gpus, reason } = surveyGpus();
  const found = gpus[ordinalOf(device)];
  if (found) return found.device;
  const last = gpus.at(-1)?.device;
  throw fieldError('DEVICE', field, device, last ? `the last GPU is ${last}` : reason, last ?? 'cpu');
}

/** What this process calls the GPU that has the UUID. Throws unless it can see that GPU. */
export function gpuWithUuid(uuid: unknown): CudaDevice {
  const form = /^(?:GPU-|MIG-)?([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})$/i;
  const wanted = typeof uuid === 'string' ? form.exec(uuid)?.[1]?.toLowerCase() : undefined;
  if (wanted === undefined) throw invalid('uuid', uuid, "it must be a GPU's UUID, as listGpus() gives it");
  const { gpus, reason } = surveyGpus();
  const found = gpus.find((gpu) => gpu.uuid === wanted);
  if (found) return found.device;
  const seen = gpus.map((gpu) => gpu.uuid);
  const why = seen.length > 0 ? `it sees ${seen.join(', ')}` : reason;
  const rule = `that GPU is on another machine, or hidden from this process as by CUDA_VISIBLE_DEVICES: ${why}`;
  throw fieldError('DEVICE', 'uuid', uuid, rule, seen);
}

export function checkGpu(device: unknown): CudaDevice {
  const checked = checkDevice(device);
  if (checked !== 'cpu') return checked;
  throw invalid('device', device, 'it must be a GPU, as in "cuda:0"');
}
