import type { FuzzCase, Verdict } from '../case.js';

/** What a target did with a case. Only a server can have `closed`. */
export type Outcome = 'accepted' | 'refused' | 'closed' | 'hung' | 'crashed';

export interface Observation {
  readonly outcome: Outcome;
  /** The error, the reply's code or the exit status, as one printable line. */
  readonly detail: string;
}

/** Something that cases are given to, one at a time. */
export interface Subject {
  observe(fuzzCase: FuzzCase): Promise<Observation>;
  stop(): Promise<void>;
}

export const MAX_DETAIL_LENGTH = 500;

export const isFatal = (outcome: Outcome): boolean => outcome === 'hung' || outcome === 'crashed';

/** Closing the connection is a way to refuse. */
export function isWrong(verdict: Verdict, outcome: Outcome): boolean {
  return isFatal(outcome) || (verdict !== 'either' && (verdict === 'accept') !== (outcome === 'accepted'));
}
