/** brpc's error numbers, as found in an error's `rpcCode`. Those below 1000 are Linux's errno values. */
export const RpcCode = Object.freeze({
  /** The operation is not permitted. */
  EPERM: 1,
  /** There is no such file, such as the path of a Unix socket. */
  ENOENT: 2,
  /** A file descriptor is not valid. */
  EBADF: 9,
  /** A resource is unavailable for the moment. */
  EAGAIN: 11,
  /** The system has run out of memory. */
  ENOMEM: 12,
  /** Access was denied, as to a privileged port or a socket's file. */
  EACCES: 13,
  /** The thing to be created exists already. */
  EEXIST: 17,
  /** An argument is not valid. */
  EINVAL: 22,
  /** The process has run out of file descriptors. */
  EMFILE: 24,
  /** A write failed because the peer had closed the connection. */
  EPIPE: 32,
  /** No data is available, as when a channel has no server to call. */
  ENODATA: 61,
  /** The peer broke the protocol. */
  EPROTO: 71,
  /** A message is over a size limit. */
  EMSGSIZE: 90,
  /** Another socket is using the address. */
  EADDRINUSE: 98,
  /** The address cannot be used on this machine. */
  EADDRNOTAVAIL: 99,
  /** The network cannot be reached. */
  ENETUNREACH: 101,
  /** The peer reset the connection. */
  ECONNRESET: 104,
  /** A connection timed out. A call that misses its deadline has `ERPCTIMEDOUT` instead. */
  ETIMEDOUT: 110,
  /** Nothing is listening at the address. */
  ECONNREFUSED: 111,
  /** The server is down, or none of a cluster's servers can be used. */
  EHOSTDOWN: 112,
  /** The host cannot be reached, or its name cannot be resolved. */
  EHOSTUNREACH: 113,
  /** The call was aborted, or its client was closed. */
  ECANCELED: 125,
  /** The server has no such service. */
  ENOSERVICE: 1001,
  /** The service has no such method. */
  ENOMETHOD: 1002,
  /** The request is malformed or was refused as invalid. */
  EREQUEST: 1003,
  /** Authentication failed. */
  ERPCAUTH: 1004,
  /** Too many calls of a fan-out failed. */
  ETOOMANYFAILS: 1005,
  /** brpc ended a sub-call because its ParallelChannel had finished. */
  EPCHANFINISH: 1006,
  /** brpc uses this internally when it sends a backup request. */
  EBACKUPREQUEST: 1007,
  /** The call's deadline passed. */
  ERPCTIMEDOUT: 1008,
  /** The connection broke during the call. */
  EFAILEDSOCKET: 1009,
  /** An HTTP call got a status that is not a success. */
  EHTTP: 1010,
  /** Too much is waiting to be written to the connection. */
  EOVERCROWDED: 1011,
  /** brpc's RTMP client reports that its stream can be published. */
  ERTMPPUBLISHABLE: 1012,
  /** An RTMP server refused to create a stream for brpc's client. */
  ERTMPCREATESTREAM: 1013,
  /** The peer closed the connection. */
  EEOF: 1014,
  /** brpc closed a socket that it no longer needed. */
  EUNUSED: 1015,
  /** The TLS handshake or session failed. */
  ESSL: 1016,
  /** An HTTP/2 connection can open no more streams. */
  EH2RUNOUTSTREAMS: 1017,
  /** The client rejected the call to protect a cluster that is recovering. */
  EREJECT: 1018,
  /** The server failed, as when its handler threw. */
  EINTERNAL: 2001,
  /** The reply could not be encoded or parsed. */
  ERESPONSE: 2002,
  /** The server is stopping, and did not run the call. */
  ELOGOFF: 2003,
  /** The server is at its concurrency limit, and did not run the call. */
  ELIMIT: 2004,
  /** A brpc server closed the connection on purpose. */
  ECLOSE: 2005,
  /** brpc got a bad response in its ITP protocol. */
  EITP: 2006,
  /** brpc has shut down writing on the socket. */
  ESHUTDOWNWRITE: 2007,
  /** An RDMA operation failed. */
  ERDMA: 3001,
  /** Memory was not registered for RDMA. */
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
