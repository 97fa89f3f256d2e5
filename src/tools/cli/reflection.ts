// Asks a server for its schemas, by gRPC's reflection.
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { show } from '../../core/text.js';
import type { Channel } from '../../rpc/client/channel.js';
import type { CallOptions, Reply } from '../../rpc/client/interceptors.js';
import { Descriptors } from '../../schema/descriptors/load.js';
import {
  reflectionServices,
  type ReflectionAnswer,
  type ReflectionRequest,
} from '../../schema/descriptors/reflection-services.js';
import { disposePayload } from '../../schema/payload/raw.js';
import type { Service } from '../../schema/service.js';

type Info = (
  requests: Iterable<{ message: ReflectionRequest }>,
  options: CallOptions,
) => AsyncIterable<Reply<ReflectionAnswer>>;

const MAX_ASKED = 1000;

const isUnimplemented = ({ rpcCode }: TensorwireError): boolean =>
  rpcCode === RpcCode.ENOSERVICE || rpcCode === RpcCode.ENOMETHOD;

function refusal(what: string, { errorResponse }: ReflectionAnswer): TensorwireError {
  const why = errorResponse ? show(errorResponse.errorMessage) : 'its answer is of another kind';
  return new TensorwireError('REMOTE', `the server's reflection does not give ${what}: ${why}; pass --proto`);
}

export class Reflection {
  readonly #channel: Channel;
  readonly #options: CallOptions;
  /** The versions that the server has not refused. */
  #versions: readonly Service[] = reflectionServices();

  constructor(channel: Channel, options: CallOptions) {
    this.#channel = channel;
    this.#options = options;
  }

  /** The full names of the server's services. */
  async services(): Promise<string[]> {
    const answer = await this.#ask({ listServices: '' });
    if (!answer.listServicesResponse) throw refusal('its services', answer);
    return answer.listServicesResponse.service.map(({ name }) => name);
  }

  /** The files that declare these services, and all that they import. */
  async descriptorsOf(services: readonly string[]): Promise<Descriptors> {
    const descriptors = new Descriptors();
    const take = ({ fileDescriptorResponse }: ReflectionAnswer): boolean => {
      for (const file of fileDescriptorResponse?.fileDescriptorProto ?? []) descriptors.add(file);
      return fileDescriptorResponse !== undefined;
    };
    for (const name of services) {
      const answer = await this.#ask({ fileContainingSymbol: name });
      if (!take(answer)) throw refusal(show(name), answer);
    }
    // A server need not send the imports unasked. One that it lacks is reported by loading, unless it does not matter.
    const asked = new Set<string>();
    const unasked = (): string | undefined => descriptors.missing.find((name) => !asked.has(name));
    for (let name = unasked(); name !== undefined && asked.size < MAX_ASKED; name = unasked()) {
      asked.add(name);
      take(await this.#ask({ fileByFilename: name }));
    }
    return descriptors;
  }

  async #ask(message: ReflectionRequest): Promise<ReflectionAnswer> {
    const [service, ...older] = this.#versions;
    if (service === undefined)
      throw new TensorwireError(
        'UNSUPPORTED',
        'the server has no reflection; pass --proto with the file that has the service',
      );
    const info = this.#channel.client(service).ServerReflectionInfo as unknown as Info;
    try {
      // brpc sends an empty message ahead of its error, so only the end of the stream says that one is an answer.
      let answer: ReflectionAnswer | undefined;
      for await (const reply of info([{ message }], this.#options)) {
        disposePayload(reply);
        if (answer) break;
        answer = reply.message;
      }
      return answer ?? {};
    } catch (thrown) {
      const error = asError(thrown);
      if (!isUnimplemented(error)) throw inContext('asking for the schema, as there is no --proto', error);
      this.#versions = older;
      return await this.#ask(message);
    }
  }
}
