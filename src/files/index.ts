export type { NamedVariables } from '../tensor/variable.js';
export type { TensorEntry } from './entry.js';
export type { FileFormat, WritableFormat } from './formats.js';
export { openTensorFile, readTensors, writeTensors } from './tensor-file.js';
export type { ReadOptions, TensorFile, WriteOptions } from './tensor-file.js';
