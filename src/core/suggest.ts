import leven from 'leven';
import { anyOf } from './text.js';

/** A peer chooses the name, and comparing costs its length times each candidate's. */
const MAX_NAME = 200;
const LISTED = 8;

const lastPart = (name: string): string => name.slice(name.lastIndexOf('.') + 1).toLowerCase();

/** For the end of an error about an unknown name: the known ones nearest to it, or else what there is. */
export function suggestion(name: string, known: readonly string[]): string {
  const wanted = lastPart(name.slice(0, MAX_NAME));
  const near = known
    .map((candidate) => ({ candidate, distance: leven(wanted, lastPart(candidate)) }))
    .filter(({ distance }) => distance <= Math.max(2, wanted.length / 3))
    .sort((a, b) => a.distance - b.distance)
    .slice(0, 3);
  if (near.length > 0) return `did you mean ${anyOf(near.map(({ candidate }) => candidate))}?`;
  if (known.length === 0) return 'there are none';
  return `choose ${anyOf(known.slice(0, LISTED))}${known.length > LISTED ? `, or one of ${known.length - LISTED} more` : ''}`;
}
