// The names of Paddle's services.
import type { MethodName } from '../../schema/service.js';

export const FLUID_SERVICE = 'sendrecv.SendRecvService';
export const PS_SERVICE = 'paddle.distributed.PsService';
export const SERVING_SERVICE = 'baidu.paddle_serving.predictor.general_model.GeneralModelService';

export const SEND_VARIABLE: MethodName = { service: FLUID_SERVICE, method: 'SendVariable' };
export const GET_VARIABLE: MethodName = { service: FLUID_SERVICE, method: 'GetVariable' };
export const PS_COMMAND: MethodName = { service: PS_SERVICE, method: 'service' };
export const SEND_AND_RECV: MethodName = { service: PS_SERVICE, method: 'SendAndRecvVariable' };
export const INFERENCE: MethodName = { service: SERVING_SERVICE, method: 'inference' };

/** brpc's clients may leave the package out. */
export function isService(fullName: string, given: string): boolean {
  return given === fullName || given === fullName.slice(fullName.lastIndexOf('.') + 1);
}
