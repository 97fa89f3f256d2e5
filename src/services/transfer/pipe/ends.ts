// How a pipe's stream is opened and accepted.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { StreamEnd } from '../../../protocol/baidu-std/stream/stream-end.js';
import type { StreamOptions } from '../../../protocol/stream/options.js';
import type { Channel } from '../../../rpc/client/channel.js';
import type { BaseCallOptions } from '../../../rpc/client/options.js';
import { refusal } from '../../../rpc/message-options.js';
import { rawMethod, type RawMethod } from '../../../rpc/raw-method.js';
import type { Handler } from '../../../rpc/server/server-call.js';
import type { Stream } from '../../../rpc/stream.js';
import type { PipeSettings } from './options.js';
import { Pipe } from './pipe.js';

export const PIPE_OPEN: RawMethod = { ...rawMethod('tensorwire.PipeService', 'Open'), contentType: 0 };

/** A descriptor is one stream message, and data comes in smaller ones. */
function streamOptionsOf({ windowSize, maxDescriptorSize }: PipeSettings): StreamOptions {
  return { windowSize, maxMessageSize: maxDescriptorSize };
}

function endOf(stream: Stream | undefined): StreamEnd {
  if (stream?.end instanceof StreamEnd) return stream.end;
  throw new TensorwireError('UNSUPPORTED', 'a pipe needs a baidu_std stream');
}

export async function openStream(
  channel: Channel,
  method: RawMethod,
  settings: PipeSettings,
  options: BaseCallOptions,
): Promise<{ end: StreamEnd; reply: Uint8Array }> {
  const { streams, message, attachment } = await channel.invoke(method, NO_BYTES, {
    ...options,
    streams: streamOptionsOf(settings),
  });
  attachment.dispose();
  return { end: endOf(streams[0]), reply: message };
}

/** Makes a pipe of each call's stream. `admit` can refuse it by throwing, and gives the reply's message. */
export function pipeHandler(
  settings: PipeSettings,
  admit: () => Uint8Array,
  serve: (pipe: Pipe) => unknown,
): Handler {
  return (call) => {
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
        return serve(new Pipe(endOf(stream), settings));
      },
    };
  };
}
