import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { inContext, TensorwireError } from '../../core/errors.js';
import { isDumpMeta } from '../../protocol/baidu-std/wire/dump-meta.js';
import { disposeFrame, type Frame } from '../../protocol/baidu-std/wire/frame-parser.js';
import { COMPRESSIONS } from '../../protocol/compression.js';
import { checksumOf } from '../../protocol/meta.js';
import type { Channel } from '../../rpc/client/channel.js';
import type { CallOptions } from '../../rpc/client/interceptors.js';
import { CONTENT_TYPES } from '../../schema/content-type.js';
import { disposePayload } from '../../schema/payload/raw.js';
import type { Finding } from '../capture/finding.js';

/** brpc writes its dumps as a folder of files whose names sort by time. */
export function filesIn(paths: readonly string[]): string[] {
  return paths.flatMap((path) =>
    statSync(path, { throwIfNoEntry: false })?.isDirectory()
      ? readdirSync(path)
          .sort()
          .map((name) => join(path, name))
      : [path],
  );
}

/** Why a captured call cannot be sent again. */
function obstacleIn(frame: Frame): TensorwireError | undefined {
  if (frame.kind !== 'rpc') return frame.kind === 'damaged' ? frame.error : undefined;
  const { meta } = frame;
  if (meta.streamSettings) return new TensorwireError('UNSUPPORTED', 'it opens a stream');
  if (isDumpMeta(meta) && meta.otherProtocol !== undefined)
    return new TensorwireError('UNSUPPORTED', 'it is not baidu_std');
  return meta.contentType in CONTENT_TYPES
    ? undefined
    : new TensorwireError('UNSUPPORTED', `its content type is ${meta.contentType}`);
}

/** Each captured call, with its own encoding, ids and fields. A captured credential is never sent on. */
export async function* replayedCalls(
  findings: AsyncIterable<Finding>,
  channel: Channel,
  overrides: CallOptions,
  onProblem: (finding: Exclude<Finding, { type: 'frame' }>) => void,
): AsyncGenerator<() => Promise<void>, void, void> {
  for await (const finding of findings) {
    if (finding.type !== 'frame') {
      onProblem(finding);
      continue;
    }
    const { frame, origin } = finding;
    const request = frame.kind === 'stream' ? undefined : frame.meta.request;
    const obstacle = request && obstacleIn(frame);
    if (obstacle)
      onProblem({
        type: 'fault',
        error: inContext(`${origin.path}: the call at byte ${frame.offset} was skipped`, obstacle),
      });
    if (!request || obstacle || frame.kind !== 'rpc') {
      disposeFrame(frame);
      continue;
    }
    const { meta, message, attachment } = frame;
    const { service, method, logId, traceId, spanId, parentSpanId, requestId } = request;
    const ids = { logId, traceId, spanId, parentSpanId, requestId };
    const encoding = {
      compression: COMPRESSIONS[meta.compressType],
      contentType: CONTENT_TYPES[meta.contentType],
      checksum: checksumOf(meta),
    };
    const options = { attachment, ...ids, userFields: meta.userFields, ...encoding, ...overrides };
    yield async () => {
      const reply = channel.call(service, method, message, options);
      attachment.dispose();
      disposePayload(await reply);
    };
  }
}
