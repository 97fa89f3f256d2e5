import type { RequestMeta } from '../wire/meta.js';

export const FLUID_SERVICE = 'sendrecv.SendRecvService';
export const SEND_VARIABLE: RequestMeta = { service: FLUID_SERVICE, method: 'SendVariable' };
export const GET_VARIABLE: RequestMeta = { service: FLUID_SERVICE, method: 'GetVariable' };

/** brpc's clients may leave the package out. */
export function isFluidService(name: string): boolean {
  return name === FLUID_SERVICE || `sendrecv.${name}` === FLUID_SERVICE;
}
