import { inContext } from '../../core/errors.js';
import type { FrameLimits } from '../../protocol/limits.js';
import type { Report } from './finding.js';
import { FlowFrames } from './flow-frames.js';
import { Pairing } from './pairing.js';
import type { Packet } from './pcap.js';
import { isKnownLink, segmentOf, type Segment } from './segment.js';
import { TcpFlow } from './tcp-flow.js';

/** Segments wait for earlier ones until this much is held, over all connections. */
const MAX_HELD_BYTES = 256 * 1024 * 1024;

interface Side {
  readonly name: string;
  readonly flow: TcpFlow;
  readonly frames: FlowFrames;
  readonly pairing: Pairing;
}

/** Sorts a capture's packets into TCP connections, and reports the frames of those that speak brpc. */
export class Connections {
  readonly #path: string;
  readonly #limits: FrameLimits;
  readonly #report: Report;
  /** By `from > to`. */
  readonly #sides = new Map<string, Side>();
  readonly #unknownLinks = new Set<number>();
  #heldBytes = 0;
  #otherConnections = 0;
  #cutPackets = 0;

  constructor(path: string, limits: FrameLimits, report: Report) {
    this.#path = path;
    this.#limits = limits;
    this.#report = report;
  }

  add(packet: Packet): void {
    if (!isKnownLink(packet.linkType)) this.#unknownLinks.add(packet.linkType);
    const segment = segmentOf(packet);
    if (segment === undefined) return;
    if (segment.data.length < segment.length) this.#cutPackets++;
    const [{ flow }, { flow: reverse }] = this.#sidesOf(segment);
    this.#heldBytes -= flow.heldBytes + reverse.heldBytes;
    // An answer shows that what it answers has all been seen.
    if (segment.length > 0) reverse.settle();
    if (segment.acknowledged !== undefined && !segment.reset) reverse.acknowledge(segment.acknowledged);
    flow.add(segment);
    this.#heldBytes += flow.heldBytes + reverse.heldBytes;
    if (this.#heldBytes <= MAX_HELD_BYTES) return;
    for (const side of this.#sides.values()) side.flow.skipGaps();
    this.#heldBytes = 0;
  }

  finish(): void {
    // Deleting each pair leaves only the first side of every connection to be visited.
    for (const { name } of this.#sides.values()) this.#close(name);
    const note = (text: string): void => {
      this.#report({ type: 'note', text: `${this.#path}: ${text}` });
    };
    for (const linkType of this.#unknownLinks)
      note(`packets of link type ${linkType} cannot be read; capture on Ethernet, loopback or "any"`);
    if (this.#cutPackets > 0)
      note(`packets that the capture cut short: ${this.#cutPackets}; "tcpdump -s 0" keeps them whole`);
    if (this.#otherConnections > 0)
      note(
        `TCP connections with no brpc frame, which may be TLS or another protocol: ${this.#otherConnections}`,
      );
  }

  #sidesOf({ from, to, syn, acknowledged, sequence }: Segment): [Side, Side] {
    const known = this.#sides.get(`${from} > ${to}`);
    const started = known?.flow.synSequence !== undefined || (known?.frames.position ?? 0) > 0;
    // A new SYN between the same ports is a new connection.
    if (known && started && syn && acknowledged === undefined && sequence !== known.flow.synSequence)
      this.#close(known.name);
    const pairing = this.#sides.get(`${from} > ${to}`)?.pairing ?? new Pairing(this.#report, true);
    return [this.#side(from, to, pairing), this.#side(to, from, pairing)];
  }

  #side(from: string, to: string, pairing: Pairing): Side {
    const name = `${from} > ${to}`;
    const known = this.#sides.get(name);
    if (known) return known;
    const path = this.#path;
    const frames = new FlowFrames(
      {
        onFrame(frame, time) {
          pairing.add({ type: 'frame', frame, origin: { path, from, to, time } });
        },
        onFault: (error) => {
          this.#report({ type: 'fault', error: inContext(`${path}: ${name}`, error) });
        },
      },
      this.#limits,
    );
    const side = { name, flow: new TcpFlow(frames), frames, pairing };
    this.#sides.set(name, side);
    return side;
  }

  #close(name: string): void {
    const names = new Set([name, name.split(' > ').reverse().join(' > ')]);
    const sides = [...names].flatMap((each) => this.#sides.get(each) ?? []);
    for (const { flow } of sides) {
      this.#heldBytes -= flow.heldBytes;
      flow.skipGaps();
    }
    // If one side speaks brpc, then what the other lacks is missing brpc.
    const recognised = sides.some(({ frames }) => frames.recognised);
    for (const side of sides) {
      side.frames.recognised = recognised;
      side.flow.finish();
      side.frames.finish();
      this.#sides.delete(side.name);
      if (!recognised || side.flow.lateBytes === 0) continue;
      this.#report({
        type: 'note',
        text: `${this.#path}: ${side.name}: bytes from before the capture began came late, and were not read`,
      });
    }
    sides[0]?.pairing.flush();
    if (!recognised && sides.some(({ frames }) => frames.position > 0)) this.#otherConnections++;
  }
}
