/** A destination that bytes reach in order, through host memory that it lends a piece at a time. */
export interface StagedPlace {
  readonly length: number;
  /**
   * Where the next bytes go, valid until the caller returns to the event loop; or a promise, after which to ask again.
   * Throws, or rejects, if the destination has failed.
   */
  window(): Uint8Array | Promise<void>;
  /** Notes that the first `count` bytes of the last window have been written. */
  advance(count: number): void;
}

export type Place = Uint8Array | StagedPlace;
