// Usage: serve.js OPTIONS_AS_JSON. Our matrix server in a process of its own, which stops gracefully on SIGINT.
import { readFileSync } from 'node:fs';
import { Server } from 'tensorwire/rpc';
import { handlersFor, Matrix } from './service.js';

const {
  address = '127.0.0.1:0',
  reusePort,
  credential,
  cert,
  key,
  ca,
  concurrency,
  sharedMemory,
  mappings,
  ...options
} = JSON.parse(process.argv[2]);
const server = new Server({
  tls: cert && {
    cert: readFileSync(cert),
    key: readFileSync(key),
    ...(ca && { ca: readFileSync(ca), requestCert: true }),
  },
  // As brpc's server does.
  requireTls: ca !== undefined,
  authenticate: credential && ((given) => String(given) === credential && 'alice'),
  maxConcurrency: concurrency,
  sharedMemory,
}).addService(Matrix, handlersFor(options), { restfulMappings: mappings });
process.once('SIGINT', () => server.close());
console.log(`listening on ${(await server.listen({ address, reusePort })).address}`);
