import { Channel, type ChannelOptions } from '../../../rpc/client/channel.js';
import { openStream, PIPE_OPEN } from './ends.js';
import { pipeSettings, type PipeOptions } from './options.js';
import { Pipe } from './pipe.js';

/** A channel's deadline, retries and interceptors are for opening the pipe. */
export interface ConnectOptions extends PipeOptions, Omit<ChannelOptions, 'contentType' | 'device'> {}

/** A pipe on a connection of its own, or on a channel's. It can be used at once; if it cannot be opened, that is its error. */
export function connect(target: string | Channel, options: ConnectOptions = {}): Pipe {
  const settings = pipeSettings(options);
  const channel = new Channel(target, options);
  const opening = openStream(channel, PIPE_OPEN, settings, {}).then(({ end }) => end);
  return new Pipe(opening, settings, channel.close.bind(channel));
}
