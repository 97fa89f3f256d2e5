import { unixAddress } from '../support/transports.js';
import { runSuite } from './suite/index.js';

runSuite(() => [{ listen: { address: unixAddress() } }, { sharedMemory: false }]);
