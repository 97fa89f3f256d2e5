import { secure, unixAddress, withTls } from '../support/transports.js';
import { runSuite } from './suite/index.js';

runSuite(() => {
  const [server, client] = secure();
  return [{ ...server, listen: { address: unixAddress() } }, client];
}, withTls);
