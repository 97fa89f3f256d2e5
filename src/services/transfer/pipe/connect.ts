import { Channel } from '../../../rpc/client/channel.js';
import type { BaseChannelOptions } from '../../../rpc/client/options.js';
import { openStream } from './ends.js';
import { PIPE_OPEN, pipeSettings, type PipeOptions } from './options.js';
import { Pipe } from './pipe.js';

/** What a pipe's connection takes of a channel's options. `timeoutMs` and the retries are for opening it. */
export type DialOptions = Pick<
  BaseChannelOptions,
  | 'tls'
  | 'credential'
  | 'sharedMemory'
  | 'connectTimeoutMs'
  | 'timeoutMs'
  | 'maxRetries'
  | 'retryBackoffMs'
  | 'stallTimeoutMs'
>;

export interface ConnectOptions extends PipeOptions, DialOptions {}

/** A pipe on a connection of its own. It can be used at once; if it cannot be opened, that is its error. */
export function connect(address: string, options: ConnectOptions = {}): Pipe {
  const settings = pipeSettings(options);
  const channel = new Channel(address, options);
  const opening = openStream(channel, PIPE_OPEN, settings, {}).then(({ end }) => end);
  return new Pipe(opening, settings, channel.close.bind(channel));
}
