import { RpcCode } from '../../../core/rpc-codes.js';
import { printable } from '../../../core/text.js';
import { GrpcStatus, type Refusal } from '../../../protocol/status.js';
import type { FuzzCase, Step, Verdict } from '../case.js';

/** What a target did with a case. Only a server can have `closed` or `errored`, and only a pair `differed`. */
export type Outcome = 'accepted' | 'refused' | 'closed' | 'errored' | 'differed' | 'hung' | 'crashed';

/** What happened when a target was given a case. */
export interface Observation {
  /** What the target did with the case. */
  readonly outcome: Outcome;
  /** The error, the reply's code or the exit status, as one printable line. */
  readonly detail: string;
}

export interface RawPayload {
  readonly message: Uint8Array;
  readonly attachment: Uint8Array;
  readonly contentType: number;
  readonly userFields?: ReadonlyMap<string, string> | undefined;
}

/** An observation, and what else a run needs of it. */
export interface Seen extends Observation {
  /** What tells this fault from others, if anything does: a stack, or the place where two replies differ. */
  readonly cause?: string | undefined;
  readonly reply?: RawPayload | undefined;
  readonly milliseconds?: number;
  /** Earlier calls have left the server in a state in which it refuses its example too. */
  readonly excused?: boolean;
  /** The server failed its example afterwards, and had to be restarted. */
  readonly spoils?: boolean;
  /** It fails only once it has been played this often. */
  readonly times?: number;
}

/** Something that cases are given to, one at a time. */
export interface Subject {
  observe(fuzzCase: FuzzCase): Promise<Seen>;
  /** For a server: starts it, and repeats `ask` until that gives a result. */
  whenListening?<T>(ask: (port: number) => Promise<T | undefined>): Promise<T>;
  stop(): Promise<void>;
}

/** Makes calls to one server in one protocol. */
export interface Player {
  play(fuzzCase: FuzzCase, timeoutMs: number): Promise<Seen>;
  /** For a valid call. */
  ask(step: Step, timeoutMs: number): Promise<Seen>;
  close(): void;
}

export const MAX_DETAIL_LENGTH = 500;
export const MAX_TIMES = 256;

export const seenAs = (outcome: Outcome, detail = ''): Seen => ({
  outcome,
  detail: printable(detail, MAX_DETAIL_LENGTH),
});

export const CLOSED = seenAs('closed', 'it closed the connection');

const INTERNAL_CODES: readonly number[] = [RpcCode.EINTERNAL, RpcCode.ERESPONSE, RpcCode.EHTTP];
const INTERNAL_STATUSES: readonly number[] = [GrpcStatus.INTERNAL, GrpcStatus.UNKNOWN, GrpcStatus.DATA_LOSS];

/** An application's own number travels with the status 500 or INTERNAL, and a status that brpc lacks with the number 2001. */
export function seenRefusal({ rpcCode, errorText, grpcStatus, httpStatus }: Refusal): Seen {
  const hasInternalStatus = grpcStatus ? INTERNAL_STATUSES.includes(grpcStatus) : (httpStatus ?? 500) === 500;
  const status = grpcStatus ? `/gRPC:${grpcStatus}` : httpStatus ? `/HTTP:${httpStatus}` : '';
  const isInternal = hasInternalStatus && INTERNAL_CODES.includes(rpcCode);
  return seenAs(isInternal ? 'errored' : 'refused', `${rpcCode}${status} ${errorText}`);
}

export const isFatal = (outcome: Outcome): boolean => outcome === 'hung' || outcome === 'crashed';

/** Closing the connection is a way to refuse. */
export function isWrong(verdict: Verdict, { outcome, excused }: Seen): boolean {
  if (isFatal(outcome) || outcome === 'errored' || outcome === 'differed') return true;
  return outcome === 'accepted' ? verdict === 'refuse' : verdict === 'accept' && !excused;
}

export const changeTexts = (fuzzCase: FuzzCase): string[] => [
  ...new Set(fuzzCase.changes()?.map(({ text }) => printable(text, MAX_DETAIL_LENGTH))),
];
