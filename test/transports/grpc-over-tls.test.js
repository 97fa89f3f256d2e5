import { secure, withTls } from '../support/transports.js';
import { runSuite } from './suite/index.js';

runSuite(secure, withTls, 'h2:grpc');
