export type { TensorEntry } from './entry.js';
export {
  openTensorFile,
  readTensors,
  writeTensors,
  type NamedVariables,
  type TensorFile,
} from './tensor-file.js';
