// Addresses and options for each transport.
import { randomUUID } from 'node:crypto';
import { certificates, NO_OPENSSL, pems } from './certificates.js';
import { scratch } from './commands.js';
import { testUnless } from './harness.js';

export const withTls = testUnless(NO_OPENSSL);
export const secure = () => [{ tls: pems(certificates().server) }, { tls: pems({ ca: certificates().ca }) }];
export const shmAddress = () => `shm://test-${randomUUID()}`;

export const unixAddress = () => `unix:${scratch('socket')}`;
