import { runSuite } from './suite/index.js';

runSuite(() => [{ sharedMemory: true }, { sharedMemory: true }]);
