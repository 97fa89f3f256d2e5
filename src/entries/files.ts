export type { NamedVariables } from '../core/tensor/variable.js';
export type { TensorEntry } from '../files/entry.js';
export type { FileFormat, WritableFormat } from '../files/formats.js';
export { openTensorFile, readTensors, writeTensors } from '../files/tensor-file.js';
export type { ReadOptions, TensorFile, WriteOptions } from '../files/tensor-file.js';
