import { invalid } from '../checks.js';
import { asError, fieldError } from '../errors.js';
import { cuda, receiveToken } from './native.js';

export type CudaDevice = `cuda:${number}`;

/** Where a tensor's memory is. */
export type Device = 'cpu' | CudaDevice;

export interface GpuInfo {
  readonly device: CudaDevice;
  readonly name: string;
  /** In bytes. */
  readonly totalMemory: number;
}

interface GpuProbe {
  readonly gpus: readonly GpuInfo[];
  /** Why there are none, if there are none. */
  readonly reason: string;
}

let probe: GpuProbe | undefined;

/** The first call loads the driver. */
export function surveyGpus(): GpuProbe {
  if (probe) return probe;
  try {
    const gpus = cuda
      .cudaOpen(receiveToken)
      .map((facts, ordinal) => Object.freeze({ device: `cuda:${ordinal}` as const, ...facts }));
    return (probe = { gpus, reason: 'the CUDA driver finds no GPU' });
  } catch (thrown) {
    return (probe = { gpus: [], reason: asError(thrown).message });
  }
}

/** The GPUs that this process can use: none where there is no driver. */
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

export function checkGpu(device: unknown): CudaDevice {
  const checked = checkDevice(device);
  if (checked !== 'cpu') return checked;
  throw invalid('device', device, 'it must be a GPU, as in "cuda:0"');
}
