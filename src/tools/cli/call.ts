import { extname } from 'node:path';
import { asError } from '../../core/errors.js';
import { headingOf } from '../../core/tensor/variable.js';
import { jsonText, show } from '../../core/text.js';
import { writeAtomically } from '../../files/atomic-write.js';
import type { WritableFormat } from '../../files/formats.js';
import { isStandardOutput } from '../../files/streams.js';
import { writeTensors } from '../../files/tensor-file.js';
import type { Reply } from '../../rpc/client/interceptors.js';
import { disposePayload } from '../../schema/payload/raw.js';
import type { Message } from '../../schema/plan.js';
import type { Schema } from '../../schema/schema.js';
import { ADDRESS_NOTE } from './client-flags.js';
import { command, ReportedFailure, type Values } from './command.js';
import { formatFlag, pathFlag } from './flags.js';
import { print, printError, printPaced } from './output.js';
import { prepareCall, requestFlags, withReflection } from './request-flags.js';
import { schemaFrom } from './schema-flags.js';

function printMethods(schema: Schema, service: string): void {
  const side = (name: string, streamed = false): string => `(${streamed ? 'stream ' : ''}${name})`;
  for (const { name, request, response, requestStream, responseStream } of schema
    .service(service)
    .methods.values())
    print(
      `${name.service}.${name.method}${side(request.name, requestStream)} returns ${side(response.name, responseStream)}`,
    );
}

async function listMethods(address: string, values: Values<typeof requestFlags>): Promise<void> {
  const given = await schemaFrom(values);
  if (given) {
    for (const service of given.services.keys()) printMethods(given, service);
    return;
  }
  await withReflection(address, values, async (reflection) => {
    let failed = false;
    for (const service of await reflection.services()) {
      // One that cannot be described must not hide the others.
      try {
        printMethods((await reflection.descriptorsOf([service])).load(), service);
      } catch (thrown) {
        const error = asError(thrown);
        if (error.endpoint !== undefined) throw error;
        printError(error.message);
        failed = true;
      }
    }
    if (failed) throw new ReportedFailure();
  });
}

function printUserFields(userFields: ReadonlyMap<string, string>): void {
  for (const [key, value] of userFields) printError(`user field ${show(key)}: ${show(value)}`);
}

async function saveOrMention(
  { attachment, tensors }: Reply<Message>,
  output: string | undefined,
  format: WritableFormat | undefined,
): Promise<void> {
  if (output !== undefined) {
    await (tensors.size > 0
      ? writeTensors(output, tensors, { format })
      : writeAtomically(output, [attachment]));
    return;
  }
  for (const [name, tensor] of tensors)
    printError(`tensor ${show(name)}: ${headingOf(tensor)} (-o FILE saves it)`);
  if (attachment.length > 0) printError(`an attachment of ${attachment.length} bytes (-o FILE saves it)`);
}

/** As in `out.2.npz`, or `folder.2/`. */
function numbered(path: string, number: number): string {
  const ending = path.endsWith('/') ? '/' : extname(path);
  return `${path.slice(0, path.length - ending.length)}.${number}${ending}`;
}

export const call = command({
  name: 'call',
  summary: 'Call any method of a brpc or gRPC service, with JSON in and out, or list the methods',
  operands: ['ADDRESS', '[SERVICE.METHOD]'],
  flags: {
    output: { ...pathFlag("where to save the reply's tensors, or else its attachment"), short: 'o' },
    format: formatFlag,
    ...requestFlags,
  },
  notes: `${ADDRESS_NOTE}
The reply's message goes to standard output in protobuf's standard JSON, and its tensors and other details are described on stderr.
A stream's replies are printed as they come, one a line. For them, -o out.npz writes out.0.npz, out.1.npz and so on.`,
  examples: [
    [
      'Call a brpc service.',
      'call 127.0.0.1:8000 example.EchoService.Echo --proto echo.proto -d \'{"text": "hi"}\'',
    ],
    ['List the methods of a gRPC server that has reflection.', 'call 127.0.0.1:8000 --protocol grpc'],
  ],
  async run([address = '', fullMethod], values) {
    if (fullMethod === undefined) return listMethods(address, values);
    const { output, format } = values;
    const piped = output !== undefined && isStandardOutput(output);
    const { channel, method, send, stream } = await prepareCall(address, fullMethod, values);
    try {
      if (!method.responseStream) {
        const reply = await send();
        if (!piped) print(jsonText(method.response.toJson(reply.message), 2));
        printUserFields(reply.userFields);
        await saveOrMention(reply, output, format);
        return;
      }
      const replies = stream();
      let count = 0;
      for await (const reply of replies) {
        const path = output === undefined || piped ? output : numbered(output, count++);
        if (!piped && !(await printPaced(jsonText(method.response.toJson(reply.message))))) return;
        if (reply.tensors.size + reply.attachment.length > 0) await saveOrMention(reply, path, format);
        disposePayload(reply);
      }
      printUserFields(replies.userFields);
    } finally {
      channel.close();
    }
  },
});
