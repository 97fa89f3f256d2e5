// How a pipe's stream is opened and accepted.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import type { StreamEnd } from '../../../protocol/baidu-std/stream/stream-end.js';
import type { RequestMeta } from '../../../protocol/meta.js';
import type { Channel } from '../../../rpc/client/channel.js';
import type { BaseCallOptions } from '../../../rpc/client/options.js';
import { refusal } from '../../../rpc/message-options.js';
import { rawImplementation, type Implementation } from '../../../rpc/server/services.js';
import { streamOptionsOf, type PipeSettings } from './options.js';
import { Pipe } from './pipe.js';

export async function openStream(
  channel: Channel,
  { service, method }: RequestMeta,
  settings: PipeSettings,
  options: BaseCallOptions,
): Promise<{ end: StreamEnd; reply: Uint8Array }> {
  const { streams, message, attachment } = await channel.call(service, method, NO_BYTES, {
    ...options,
    streams: streamOptionsOf(settings),
  });
  attachment.dispose();
  const [stream] = streams;
  if (stream) return { end: stream.end as StreamEnd, reply: message };
  throw new TensorwireError('INTERNAL', 'a call came back without its stream');
}

/** A method that makes a pipe of its call's stream. `admit` can refuse it by throwing, and gives the reply's message. */
export function pipeMethod(
  settings: PipeSettings,
  admit: () => Uint8Array,
  serve: (pipe: Pipe) => unknown,
): Implementation {
  return rawImplementation((call) => {
    call.attachment.dispose();
    if (call.streamCount !== 1) {
      const details = { field: 'streams', value: call.streamCount, limit: 1 };
      const text = `the call offers ${call.streamCount} streams; a pipe is 1`;
      throw refusal(RpcCode.EREQUEST, new TensorwireError('INVALID_ARGUMENT', text, details));
    }
    return {
      message: admit(),
      streamOptions: streamOptionsOf(settings),
      onStream(stream) {
        // Unlike a handler's own stream, this one's messages are to outlive it.
        stream.end.outlivesHandler = true;
        return serve(new Pipe(stream.end as StreamEnd, settings));
      },
    };
  });
}
