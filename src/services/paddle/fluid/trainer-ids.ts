// Paddle's barriers name no trainer, so a server has to tell from their connection whose they are.

interface Seat {
  id: number;
  /** Until a call on its connection names the trainer. */
  guessed: boolean;
}

/**
 * Which trainer is on which connection. One that has nothing to fetch from a server begins with a barrier. It is then
 * lent an id that nobody has, and changes places with the holder of its own id once it has named that.
 */
export class TrainerIds {
  readonly #on = new WeakMap<object, Seat>();
  /** By id. */
  readonly #seats: (Seat | undefined)[];
  readonly #onSwap: (a: number, b: number) => void;

  /** `onSwap` is told when what has been counted for each of two ids turns out to be the other's. */
  constructor(trainers: number, onSwap: (a: number, b: number) => void) {
    this.#seats = Array.from({ length: trainers }, () => undefined);
    this.#onSwap = onSwap;
  }

  /** For a barrier that names no trainer. Only a fetch barrier can be a trainer's first call. */
  guess(connection: object, mayBeFirst: boolean): number {
    const seat = this.#on.get(connection);
    if (seat) return seat.id;
    const id = mayBeFirst ? this.#seats.indexOf(undefined) : -1;
    if (id < 0) return 0;
    this.#seat(connection, { id, guessed: true });
    return id;
  }

  /** Undefined unless a call on the connection has named its trainer. */
  known(connection: object): number | undefined {
    const seat = this.#on.get(connection);
    return seat?.guessed === false ? seat.id : undefined;
  }

  /** Notes that a call has named this trainer, whose id has been checked. */
  confirm(connection: object, id: number): void {
    const [own, holder] = [this.#on.get(connection), this.#seats[id]];
    if (own === holder && own?.guessed === false) return;
    const vacated = own?.guessed ? own.id : holder ? this.#seats.indexOf(undefined) : -1;
    if (vacated >= 0 && vacated !== id && holder?.guessed !== false) {
      this.#seats[vacated] = holder;
      if (holder) holder.id = vacated;
      this.#onSwap(id, vacated);
    }
    this.#seat(connection, { id, guessed: false });
  }

  #seat(connection: object, seat: Seat): void {
    this.#on.set(connection, (this.#seats[seat.id] = seat));
  }
}
