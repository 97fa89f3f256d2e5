// Every transport, as the options of a server and a client, for the suites that run over all of them.
import { randomUUID } from 'node:crypto';
import { certificates, NO_OPENSSL, pems } from './certificates.js';
import { scratch } from './commands.js';
import { test, testUnless } from './harness.js';

export const withTls = testUnless(NO_OPENSSL);
export const secure = () => [{ tls: pems(certificates().server) }, { tls: pems({ ca: certificates().ca }) }];
export const shmAddress = () => `shm://test-${randomUUID()}`;

const onUnix = () => ({ listen: { address: `unix:${scratch('socket')}` } });
const [on, off] = [{ sharedMemory: true }, { sharedMemory: false }];

/** By name: how to register a test, and a function that gives both sides' options. */
export const TRANSPORTS = {
  TCP: [test, () => [{}, off]],
  Unix: [test, () => [onUnix(), off]],
  TLS: [withTls, secure],
  'TLS over Unix': [withTls, () => [{ ...secure()[0], ...onUnix() }, secure()[1]]],
  shm: [test, () => [{ listen: { address: shmAddress() } }, {}]],
  'TCP upgraded to shm': [test, () => [on, on]],
};
