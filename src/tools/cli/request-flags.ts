// How `call` and `press` are told what to send.
import { buffer } from 'node:stream/consumers';
import { asError, inContext } from '../../core/errors.js';
import { decodeText, show } from '../../core/text.js';
import { within } from '../../files/errors.js';
import { chunksOf } from '../../files/streams.js';
import { Channel } from '../../rpc/client/channel.js';
import type { CallOptions, Reply } from '../../rpc/client/interceptors.js';
import type { MessageType } from '../../schema/message-type.js';
import type { Message } from '../../schema/plan.js';
import { channelFlags, clientFrom, sentOnce } from './client-flags.js';
import { UsageError, type Values } from './command.js';
import { choiceFlag, listFlag, pathFlag, textFlag } from './flags.js';
import { denseTensors } from './inputs.js';
import { methodIn, schemaFlags, schemaFrom } from './schema-flags.js';

export const requestFlags = {
  ...schemaFlags,
  data: { ...textFlag('JSON', 'the request, or @FILE, or @- for standard input (default {})'), short: 'd' },
  attachment: pathFlag('a file whose bytes are the attachment'),
  tensors: pathFlag("a tensor file or a model's folder, to attach as the request's layout describes"),
  'content-type': choiceFlag(
    'NAME',
    ['protobuf', 'json', 'proto-json'] as const,
    'protobuf (default), json or proto-json',
  ),
  field: listFlag('KEY=VALUE', 'a user field; can be repeated'),
  'log-id': textFlag('N', 'the log id'),
  'request-id': textFlag('TEXT', 'the request id'),
  'request-code': textFlag('CODE', 'for a consistent hash: a 32-bit number, or text to hash'),
  ...channelFlags,
};

export interface PreparedCall {
  readonly channel: Channel;
  readonly responseType: MessageType;
  readonly send: () => Promise<Reply<Message>>;
}

const bytesAt = (path: string): Promise<Buffer> => within(path, () => buffer(chunksOf(path)));

async function optionsFrom(values: Values<typeof requestFlags>): Promise<CallOptions> {
  const { attachment, tensors, field, 'log-id': logId, 'request-code': code } = values;
  if (logId !== undefined && !/^\d+$/.test(logId))
    throw new UsageError(`--log-id is ${show(logId)}; it must be a whole number`);
  const userFields = field.map((pair): [string, string] => {
    if (!pair.includes('=')) throw new UsageError(`--field is ${show(pair)}; it must be KEY=VALUE`);
    return [pair.slice(0, pair.indexOf('=')), pair.slice(pair.indexOf('=') + 1)];
  });
  return {
    attachment: attachment === undefined ? undefined : await bytesAt(attachment),
    tensors: tensors === undefined ? undefined : await denseTensors(tensors),
    contentType: values['content-type'],
    userFields: userFields.length > 0 ? new Map(userFields) : undefined,
    logId: logId === undefined ? undefined : BigInt(logId),
    requestId: values['request-id'],
    requestCode: code !== undefined && /^\d+$/.test(code) ? Number(code) : code,
  };
}

export async function prepareCall(
  address: string,
  fullMethod: string,
  values: Values<typeof requestFlags>,
): Promise<PreparedCall> {
  const { service, method, name } = methodIn(await schemaFrom(values), fullMethod);
  const { data = '{}' } = values;
  const json = data.startsWith('@') ? decodeText(await bytesAt(data.slice(1) || '-')) : data;
  let message: Message;
  try {
    message = method.request.parse(json);
  } catch (thrown) {
    throw inContext('--data', asError(thrown));
  }
  const options = await optionsFrom(values);
  const channel = clientFrom(values, (settings) => new Channel(address, sentOnce(settings)));
  const call = channel.client(service)[name] as (
    message: Message,
    options: CallOptions,
  ) => Promise<Reply<Message>>;
  return { channel, responseType: method.response, send: () => call(message, options) };
}
