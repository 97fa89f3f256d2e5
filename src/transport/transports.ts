import type { Scheme } from './address.js';
import type { Transport } from './link.js';
import { shmTransport } from './shm/shm.js';

/** What serves each `SCHEME://NAME`. */
export const TRANSPORTS: Readonly<Record<Scheme, Transport>> = { shm: shmTransport };
