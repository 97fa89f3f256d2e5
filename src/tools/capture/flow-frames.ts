import { asError, TensorwireError } from '../../core/errors.js';
import { FrameParser, type Frame } from '../../protocol/baidu-std/wire/frame-parser.js';
import type { FrameLimits } from '../../protocol/limits.js';
import type { FlowListener } from './tcp-flow.js';

export interface FlowFramesListener {
  onFrame(frame: Frame, time: number | undefined): void;
  onFault(error: TensorwireError): void;
}

const MAGIC = /^(PRPC|STRM)/;

/**
 * Finds the frames in one direction of a captured connection. No frame is made from bytes on both sides of a gap.
 * Reading resumes where the broken frame's header said that it ends, or else at a segment that starts a frame.
 */
export class FlowFrames implements FlowListener {
  /** Whether any of it has looked like brpc. Until then nothing is a fault: the capture may hold any traffic. */
  recognised = false;
  /** Bytes of the stream so far, gaps included. */
  position = 0;
  readonly #listener: FlowFramesListener;
  readonly #limits: FrameLimits;
  #parser: FrameParser | undefined;
  #resumeAt: number | undefined;
  /** Where the bytes start that no frame has accounted for. */
  #skippedFrom = 0;
  /** Too few bytes to tell whether they start a frame. */
  #undecided = '';
  #time: number | undefined;

  constructor(listener: FlowFramesListener, limits: FrameLimits) {
    this.#listener = listener;
    this.#limits = limits;
  }

  onData(bytes: Buffer, time: number | undefined): void {
    this.#time = time;
    this.position += bytes.length;
    const fresh = this.#parser ? bytes : this.#startIn(bytes);
    this.#guarded(() => this.#parser?.push(fresh));
  }

  onGap(length: number): void {
    const offset = this.position;
    this.position += length;
    this.#undecided = '';
    const end = this.#parser?.frameEnd ?? this.#resumeAt;
    const cut = this.#parser?.frameStart ?? offset;
    if (!this.#parser) this.#reportSkipped(offset);
    this.#stop();
    this.#resumeAt = end !== undefined && end >= this.position ? end : undefined;
    this.#skippedFrom = this.#resumeAt ?? this.position;
    if (!this.recognised) {
      this.#skippedFrom = 0;
      return;
    }
    const lost = cut < offset ? `, which loses the frame at byte ${cut}` : '';
    const text = `a gap: the ${length} bytes from byte ${offset} are missing from the capture${lost}`;
    this.#listener.onFault(new TensorwireError('BAD_FILE', text, { field: 'gap', value: length, offset }));
  }

  finish(): void {
    if (!this.#parser) this.#reportSkipped(this.position);
    this.#guarded(() => this.#parser?.end());
    this.#stop();
  }

  /** Starts a parser if a frame begins in these bytes, and returns those from there on. */
  #startIn(bytes: Buffer): Buffer {
    const known = this.#resumeAt !== undefined;
    const from = bytes.subarray(Math.max(0, bytes.length + (this.#resumeAt ?? -Infinity) - this.position));
    const lead = this.#undecided + from.toString('latin1', 0, 4);
    const rest = this.#undecided ? Buffer.concat([Buffer.from(this.#undecided, 'latin1'), from]) : from;
    this.#undecided =
      !known && lead.length < 4 && ['PRPC', 'STRM'].some((magic) => magic.startsWith(lead)) ? lead : '';
    if (known ? from.length === 0 : !MAGIC.test(lead)) return rest;
    const start = this.position - rest.length;
    this.recognised = true;
    this.#reportSkipped(start);
    this.#resumeAt = undefined;
    const onFrame = (frame: Frame): void => {
      this.#listener.onFrame(frame, this.#time);
    };
    this.#parser = new FrameParser(onFrame, this.#limits, { offset: start });
    return rest;
  }

  #reportSkipped(upTo: number): void {
    const [offset, value] = [this.#skippedFrom, upTo - this.#skippedFrom];
    if (!this.recognised || value <= 0) return;
    const text = `a gap: the ${value} bytes from byte ${offset} were skipped, since the start of their frame is missing from the capture`;
    this.#listener.onFault(new TensorwireError('BAD_FILE', text, { field: 'gap', value, offset }));
  }

  #guarded(action: () => void): void {
    try {
      action();
    } catch (thrown) {
      this.#stop();
      // The fault itself accounts for the bytes up to the next frame.
      this.#skippedFrom = Infinity;
      this.#listener.onFault(asError(thrown));
    }
  }

  #stop(): void {
    this.#parser?.dispose();
    this.#parser = undefined;
  }
}
