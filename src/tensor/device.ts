import { fieldError } from '../base/errors.js';

/** Where a tensor's memory is. */
export type Device = 'cpu';

export function checkDevice(device: unknown = 'cpu', field = 'device'): Device {
  if (device === 'cpu') return device;
  throw fieldError('UNSUPPORTED', field, device, 'the only device is "cpu"', 'cpu');
}
