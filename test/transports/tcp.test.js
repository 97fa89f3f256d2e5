import { runSuite } from './suite/index.js';

runSuite(() => [{}, { sharedMemory: false }]);
