import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { hasCommand } from '../../scripts/tools.js';

export const NO_OPENSSL = !hasCommand('openssl') && 'openssl is not installed';

let made;

/** Paths of throwaway PEM files: an authority, a server and a client that it signed, and a self-signed stranger. */
export function certificates() {
  if (made) return made;
  const folder = mkdtempSync(join(tmpdir(), 'tensorwire-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  const make = (name, ...more) => {
    const [cert, key] = ['crt', 'key'].map((ending) => join(folder, `${name}.${ending}`));
    const request =
      `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=${name}`.split(' ');
    execFileSync('openssl', [...request, '-out', cert, '-keyout', key, ...more], { stdio: 'ignore' });
    return { cert, key };
  };
  const authority = make('authority');
  // Deno refuses a server whose certificate is that of an authority, as openssl's are unless it is told.
  const signed = ['-CA', authority.cert, '-CAkey', authority.key, '-addext', 'basicConstraints=CA:FALSE'];
  const names = ['-addext', 'subjectAltName=DNS:localhost,IP:127.0.0.1'];
  return (made = {
    ca: authority.cert,
    server: make('server', ...signed, ...names),
    client: make('client', ...signed),
    stranger: make('stranger', ...names),
  });
}

/** The same options with each path read. */
export const pems = (paths) =>
  Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, readFileSync(path)]));
