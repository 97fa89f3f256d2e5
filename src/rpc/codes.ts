/** The numbers of brpc's that tensorwire gives. */
export const RpcCode = {
  ECANCELED: 125,
  ENOSERVICE: 1001,
  ENOMETHOD: 1002,
  EREQUEST: 1003,
  ERPCTIMEDOUT: 1008,
  EEOF: 1014,
  EINTERNAL: 2001,
  ERESPONSE: 2002,
  ELOGOFF: 2003,
} as const;
