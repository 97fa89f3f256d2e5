export { devicePointer, exportIpcHandle, importIpcHandle, wrapDevicePointer } from '../core/tensor/cuda.js';
export type { IpcHandle, WrapPointerOptions } from '../core/tensor/cuda.js';
