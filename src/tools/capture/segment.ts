// From a captured packet down to its TCP segment. Checksums are not verified: with offload, a capture has wrong ones.
import { SocketAddress } from 'node:net';
import { addressText } from '../../transport/address.js';
import type { Packet } from './pcap.js';

export interface Segment {
  /** `host:port`. */
  readonly from: string;
  readonly to: string;
  readonly time: number | undefined;
  readonly sequence: number;
  readonly acknowledged: number | undefined;
  readonly syn: boolean;
  readonly fin: boolean;
  readonly reset: boolean;
  readonly data: Buffer;
  /** Of the data on the wire: more than `data` has if the capture cut the packet short. */
  readonly length: number;
}

const TCP = 6;
const IP_ETHER_TYPES = [0x0800, 0x86dd];
const VLAN_ETHER_TYPES = [0x8100, 0x88a8, 0x9100];
const IPV6_FRAGMENT = 44;
/** Hop-by-hop, routing, fragment and destination headers. */
const IPV6_EXTENSIONS = [0, 43, IPV6_FRAGMENT, 60];

/** By link type: the header's size, and where its EtherType is if it has one. */
const LINK_HEADERS = new Map<number, readonly [size: number, etherTypeAt?: number]>([
  [0, [4]], // BSD loopback
  [1, [14, 12]], // Ethernet
  [101, [0]], // raw IP
  [108, [4]], // OpenBSD loopback
  [113, [16, 14]], // Linux cooked
  [228, [0]], // IPv4
  [229, [0]], // IPv6
  [276, [20, 0]], // Linux cooked, version 2
]);

export const isKnownLink = (linkType: number): boolean => LINK_HEADERS.has(linkType);

function ipStart({ linkType, bytes }: Packet): number | undefined {
  const [size, etherTypeAt] = LINK_HEADERS.get(linkType) ?? [];
  if (size === undefined || etherTypeAt === undefined) return size;
  for (let start = size, at = etherTypeAt; start < bytes.length; at = start + 2, start += 4) {
    const etherType = bytes.readUInt16BE(at);
    if (!VLAN_ETHER_TYPES.includes(etherType)) return IP_ETHER_TYPES.includes(etherType) ? start : undefined;
  }
  return undefined;
}

interface Datagram {
  readonly hosts: readonly [string, string];
  readonly headerSize: number;
  /** With the header. 0 where segmentation offload has left it out. */
  readonly length: number;
}

// Of a fragmented datagram only the first part has a TCP header; the rest shows as a gap.
function readIpv4(ip: Buffer): Datagram | undefined {
  if (ip.length < 20 || ip[9] !== TCP || (ip.readUInt16BE(6) & 0x1fff) !== 0) return undefined;
  const hosts = [ip.subarray(12, 16).join('.'), ip.subarray(16, 20).join('.')] as const;
  return { hosts, headerSize: (ip.readUInt8(0) & 0xf) * 4, length: ip.readUInt16BE(2) };
}

function readIpv6(ip: Buffer): Datagram | undefined {
  if (ip.length < 40) return undefined;
  let next = ip.readUInt8(6);
  let headerSize = 40;
  while (IPV6_EXTENSIONS.includes(next) && headerSize + 8 <= ip.length) {
    if (next === IPV6_FRAGMENT && ip.readUInt16BE(headerSize + 2) >> 3 !== 0) return undefined;
    next = ip.readUInt8(headerSize);
    headerSize += 8 * (ip.readUInt8(headerSize + 1) + 1);
  }
  if (next !== TCP) return undefined;
  const hostAt = (at: number): string =>
    new SocketAddress({
      address: ip.toString('hex', at, at + 16).replace(/.{4}(?!$)/g, '$&:'),
      family: 'ipv6',
    }).address;
  return {
    hosts: [hostAt(8), hostAt(24)],
    headerSize,
    length: ip.readUInt16BE(4) && 40 + ip.readUInt16BE(4),
  };
}

/** Undefined for a packet that is not TCP, or that has too little of its headers. */
export function segmentOf(packet: Packet): Segment | undefined {
  const start = ipStart(packet);
  if (start === undefined) return undefined;
  const ip = packet.bytes.subarray(start);
  const version = (ip[0] ?? 0) >> 4;
  const datagram = version === 4 ? readIpv4(ip) : version === 6 ? readIpv6(ip) : undefined;
  if (datagram === undefined) return undefined;
  // Ethernet pads short packets, so the end is the datagram's and not the packet's.
  const end = datagram.length || packet.length - start;
  const tcp = ip.subarray(datagram.headerSize, Math.max(0, end));
  if (tcp.length < 20) return undefined;
  const headerSize = (tcp.readUInt8(12) >> 4) * 4;
  const length = end - datagram.headerSize - headerSize;
  if (headerSize < 20 || length < 0) return undefined;
  const flags = tcp.readUInt8(13);
  return {
    from: addressText({ host: datagram.hosts[0], port: tcp.readUInt16BE(0) }),
    to: addressText({ host: datagram.hosts[1], port: tcp.readUInt16BE(2) }),
    time: packet.time,
    sequence: tcp.readUInt32BE(4),
    acknowledged: flags & 0x10 ? tcp.readUInt32BE(8) : undefined,
    syn: (flags & 0x02) !== 0,
    fin: (flags & 0x01) !== 0,
    reset: (flags & 0x04) !== 0,
    data: tcp.subarray(headerSize),
    length,
  };
}
