export { encodeFrame, type FrameInit } from '../protocol/baidu-std/wire/encode-frame.js';
export { FrameParser, parseFrames } from '../protocol/baidu-std/wire/frame-parser.js';
export type { DamagedFrame, Frame, RpcFrame, StreamFrame } from '../protocol/baidu-std/wire/frame-parser.js';
export type { FrameLimits } from '../protocol/limits.js';
export type { RequestMeta } from '../protocol/meta.js';
export type { ChunkInfo, ResponseMeta, RpcMeta } from '../protocol/baidu-std/wire/meta.js';
export type { StreamMeta, StreamSettings } from '../protocol/baidu-std/wire/stream-meta.js';
