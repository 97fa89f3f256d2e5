// TLS and authentication, for every command that makes or takes a connection.
import { isUtf8 } from 'node:buffer';
import { createHash, timingSafeEqual } from 'node:crypto';
import { decodeText } from '../../core/text.js';
import type { BaseChannelOptions } from '../../rpc/client/options.js';
import type { ServerOptions } from '../../rpc/server/options.js';
import { UsageError, type Values } from './command.js';
import { pathFlag, switchFlag, textFlag } from './flags.js';
import { contentsOf } from './inputs.js';

const sharedFlags = (ca: string, credential: string) =>
  ({
    ca: pathFlag(ca),
    cert: pathFlag('the certificate to present, in PEM'),
    key: pathFlag('the key of --cert, in PEM'),
    credential: textFlag('TEXT', credential),
    'credential-file': pathFlag('read the credential from a file, which keeps it out of the process list'),
  }) as const;

export const clientSecurityFlags = {
  tls: switchFlag('use TLS, verifying the server; the other TLS options imply it'),
  ...sharedFlags(
    "the authority that signed the server's certificate, in PEM",
    'the credential to authenticate with',
  ),
  servername: textFlag('NAME', "the name to expect in the server's certificate"),
  insecure: switchFlag('use TLS without verifying the server'),
};

export const serverSecurityFlags = {
  ...sharedFlags(
    'require client certificates signed by this authority, in PEM',
    'require this credential of clients',
  ),
  'require-tls': switchFlag('refuse to start without --cert'),
  'allow-plain': switchFlag('with --cert, also accept connections that do not use TLS'),
};

type Shared = Values<ReturnType<typeof sharedFlags>>;

function keysOf({ ca, cert, key }: Shared): { ca?: string; cert?: string; key?: string } | undefined {
  if ((cert === undefined) !== (key === undefined)) throw new UsageError('--cert and --key go together');
  const given = Object.entries({ ca, cert, key }).flatMap(([name, path]) =>
    path === undefined ? [] : [[name, decodeText(contentsOf(path))]],
  );
  return given.length > 0 ? (Object.fromEntries(given) as Record<string, string>) : undefined;
}

function credentialOf({ credential, 'credential-file': path }: Shared): Buffer | undefined {
  if (credential !== undefined && path !== undefined)
    throw new UsageError('give --credential or --credential-file, not both');
  // Editors add a mark at the start, and blanks at the end. A binary credential loses only a last line break.
  const trimmed = (file: Buffer): Buffer =>
    isUtf8(file)
      ? Buffer.from(decodeText(file).trimEnd())
      : Buffer.from(file.toString('latin1').replace(/^\xef\xbb\xbf|\r?\n$/g, ''), 'latin1');
  const bytes = path === undefined ? credential && Buffer.from(credential) : trimmed(contentsOf(path));
  if (bytes?.length === 0) throw new UsageError('the credential is empty');
  return bytes || undefined;
}

export function clientSecurity(
  values: Values<typeof clientSecurityFlags>,
): Pick<BaseChannelOptions, 'tls' | 'credential'> {
  const { tls, servername, insecure } = values;
  const keys = keysOf(values);
  const secure = tls || insecure || keys !== undefined || servername !== undefined;
  return {
    tls: secure ? { ...keys, ...(servername && { servername }), rejectUnauthorized: !insecure } : undefined,
    credential: credentialOf(values),
  };
}

const digestOf = (bytes: Buffer): Buffer => createHash('sha256').update(bytes).digest();

export function serverSecurity(
  values: Values<typeof serverSecurityFlags>,
): Pick<ServerOptions, 'tls' | 'requireTls' | 'authenticate'> {
  const keys = keysOf(values);
  if (keys?.cert === undefined && (keys ?? values['require-tls']))
    throw new UsageError('TLS needs --cert and --key');
  if (values['allow-plain'] && (values['require-tls'] || keys?.ca !== undefined))
    throw new UsageError('--allow-plain would bypass --require-tls and --ca');
  const credential = credentialOf(values);
  return {
    tls: keys && { ...keys, requestCert: keys.ca !== undefined },
    requireTls: values['allow-plain'] ? false : undefined,
    authenticate: credential && ((given) => timingSafeEqual(digestOf(given), digestOf(credential))),
  };
}
