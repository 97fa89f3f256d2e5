/** brpc's error numbers. Those below 1000 are Linux's errno values, which brpc sends as they are. */
export const RpcCode = Object.freeze({
  EPERM: 1,
  ENOENT: 2,
  EBADF: 9,
  EAGAIN: 11,
  ENOMEM: 12,
  EACCES: 13,
  EEXIST: 17,
  EINVAL: 22,
  EMFILE: 24,
  EPIPE: 32,
  ENODATA: 61,
  EPROTO: 71,
  EMSGSIZE: 90,
  EADDRINUSE: 98,
  EADDRNOTAVAIL: 99,
  ENETUNREACH: 101,
  ECONNRESET: 104,
  ETIMEDOUT: 110,
  ECONNREFUSED: 111,
  EHOSTDOWN: 112,
  EHOSTUNREACH: 113,
  ECANCELED: 125,
  ENOSERVICE: 1001,
  ENOMETHOD: 1002,
  EREQUEST: 1003,
  ERPCAUTH: 1004,
  ETOOMANYFAILS: 1005,
  EPCHANFINISH: 1006,
  EBACKUPREQUEST: 1007,
  ERPCTIMEDOUT: 1008,
  EFAILEDSOCKET: 1009,
  EHTTP: 1010,
  EOVERCROWDED: 1011,
  ERTMPPUBLISHABLE: 1012,
  ERTMPCREATESTREAM: 1013,
  EEOF: 1014,
  EUNUSED: 1015,
  ESSL: 1016,
  EH2RUNOUTSTREAMS: 1017,
  EREJECT: 1018,
  EINTERNAL: 2001,
  ERESPONSE: 2002,
  ELOGOFF: 2003,
  ELIMIT: 2004,
  ECLOSE: 2005,
  EITP: 2006,
  ESHUTDOWNWRITE: 2007,
  ERDMA: 3001,
  ERDMAMEM: 3002,
} as const);

const NAMES = new Map<number, string>(Object.entries(RpcCode).map(([name, code]) => [code, name]));

/** Undefined for a number that an application chose. */
export function rpcNameOf(code: number | undefined): string | undefined {
  return code === undefined ? undefined : NAMES.get(code);
}

/** As in `1002 (ENOMETHOD)`. */
export function rpcCodeText(code: number): string {
  const name = NAMES.get(code);
  return name === undefined ? String(code) : `${code} (${name})`;
}
