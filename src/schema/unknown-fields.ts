import type { ProtoReader } from '../core/protobuf/reader.js';
import { holding } from './field-loops.js';
import { HEAP_COST, type Meter, type Paced } from './payload/meter.js';
import { PIECE, skipField } from './payload/paced-fields.js';

/**
 * The fields of one message that its schema lacks, which are kept so that sending it on does not lose what a newer
 * peer wrote. They are a string with a character for each byte, since a typed array costs 200 bytes of heap.
 */
export class UnknownFields {
  /** Whole after `settle`. */
  text = '';
  readonly #reader: ProtoReader;
  readonly #meter: Meter;
  /** The latest run of them, which is still in the reader's bytes. */
  #start = 0;
  #end = 0;

  constructor(reader: ProtoReader, meter: Meter) {
    this.#reader = reader;
    this.#meter = meter;
  }

  /** Reads the field whose tag was at `start`. */
  *read(start: number): Paced {
    if (start !== this.#end) {
      yield* this.settle();
      this.#start = start;
    }
    yield* skipField(this.#reader, this.#meter);
    this.#end = this.#reader.position;
  }

  *settle(): Paced {
    while (this.#start < this.#end) {
      const length = Math.min(this.#end - this.#start, PIECE);
      this.#meter.holdObjects(3 * HEAP_COST.string);
      this.#meter.holdCharacters(length);
      this.text += this.#reader.latin1(this.#start, (this.#start += length));
      if (this.#meter.due(4)) yield;
    }
  }
}

export const UNKNOWN_STEPS = holding<UnknownFields>({
  read(reader, held, decoder) {
    const fields = held ?? new UnknownFields(reader, decoder.meter);
    decoder.run(fields.read(decoder.start));
    return fields;
  },
  settle(fields, decoder) {
    decoder.run(fields.settle());
  },
  finish: () => undefined,
});
