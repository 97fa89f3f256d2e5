export { encodeFrame, type FrameInit } from './encode-frame.js';
export { FrameParser, parseFrames } from './frame-parser.js';
export type { DamagedFrame, Frame, RpcFrame, StreamFrame } from './frame-parser.js';
export type { FrameLimits } from './limits.js';
export type { ChunkInfo, RequestMeta, ResponseMeta, RpcMeta } from './meta.js';
export type { StreamMeta, StreamSettings } from './stream-meta.js';
