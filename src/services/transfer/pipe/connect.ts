import { Channel, type ChannelOptions } from '../../../rpc/client/channel.js';
import { openStream, PIPE_OPEN } from './ends.js';
import { pipeSettings, type PipeOptions } from './options.js';
import { Pipe } from './pipe.js';

/** The options of `connect`. The deadline, retries and interceptors among them apply only to opening the pipe. */
export interface ConnectOptions extends PipeOptions, Omit<ChannelOptions, 'contentType' | 'device'> {}

/**
 * Opens a pipe to a listener's address, or over a channel's connection. The pipe can be used at once; if it cannot be
 * opened, its operations fail with the reason.
 */
export function connect(target: string | Channel, options: ConnectOptions = {}): Pipe {
  const settings = pipeSettings(options);
  const channel = new Channel(target, options);
  const opening = openStream(channel, PIPE_OPEN, settings, {}).then(({ end }) => end);
  return new Pipe(opening, settings, channel.close.bind(channel));
}
