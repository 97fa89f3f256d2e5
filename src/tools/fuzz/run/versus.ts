// Two servers that get the same cases, and must make the same of them.
import { setTimeout as sleep } from 'node:timers/promises';
import { checkText, invalid, isList } from '../../../core/checks.js';
import { asError } from '../../../core/errors.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { splitMethod } from '../../../schema/method-name.js';
import { fillFrom } from '../../../schema/payload/filling.js';
import { MESSAGE_LIMITS } from '../../../schema/payload/limits.js';
import { disposePayload, type Payload } from '../../../schema/payload/raw.js';
import { Schema } from '../../../schema/schema.js';
import type { AnyMethod } from '../../../schema/service.js';
import type { Inference } from '../../../services/inference/messages.js';
import { protobufMethod, restMethod } from '../../../services/inference/methods.js';
import type { StoreCall } from '../../../services/store/messages.js';
import { storeMethod } from '../../../services/store/methods.js';
import type { FuzzCase } from '../case.js';
import type { CaseOptions } from '../generator.js';
import { inputOf } from '../inputs/carrier.js';
import { differences, type Difference } from './differences.js';
import { isWrong, seenAs, type RawPayload, type Seen, type Subject } from './outcome.js';
import type { FuzzServer } from './server-process.js';
import { ServerSubject, type ServerSettings } from './server-subject.js';

/** Says how the replies of two servers are compared. */
export interface CompareOptions extends Pick<CaseOptions, 'schema'> {
  /** How far two servers' floats may differ, as a share of a tensor's largest value or of 1. The default is 0.0001. */
  readonly tolerance?: number | undefined;
  /** The parts of two servers' replies that may differ, such as `message.serverName` or `tensors.debug`. */
  readonly ignore?: readonly string[] | undefined;
}

function methodOf({ dialect, method: fullMethod, script }: FuzzCase, schema: unknown): AnyMethod | undefined {
  const [service = '', name = ''] = splitMethod(fullMethod) ?? [];
  if (dialect === 'inference') return (script.probe.headers ? restMethod : protobufMethod)('ModelInfer');
  if (dialect === 'store') return storeMethod(name as StoreCall);
  return schema instanceof Schema ? schema.findMethod(service, name) : undefined;
}

function readWith(
  method: AnyMethod,
  side: 'request' | 'response',
  raw: RawPayload,
  request?: Payload<unknown>,
): Payload<unknown> {
  const attachment = new IOBuf().appendRef(raw.attachment);
  const placement = { limits: MESSAGE_LIMITS, warmBytes: Infinity, envelope: { userFields: raw.userFields } };
  try {
    return fillFrom(
      method[side].reader(raw.contentType, request),
      raw.message,
      attachment,
      placement,
    ) as Payload<unknown>;
  } finally {
    attachment.dispose();
  }
}

/** As plain data. A reply that cannot be read, or has no schema, is its bytes. */
function decoded(fuzzCase: FuzzCase, reply: RawPayload, method: AnyMethod | undefined): object {
  const payloads: Payload<unknown>[] = [];
  const isInference = fuzzCase.dialect === 'inference';
  try {
    if (!method) return { message: reply.message, attachment: reply.attachment };
    // A reply's layout may take its sizes from the request.
    if (!isInference) payloads.push(readWith(method, 'request', { ...fuzzCase, contentType: 0 }));
    const payload = readWith(method, 'response', reply, payloads[0]);
    payloads.push(payload);
    const { message, attachment } = payload;
    const values = isInference ? (message as Inference).tensors : payload.tensors;
    const tensors = new Map(
      Array.from(values, ([name, value]) => [name, value instanceof Tensor ? inputOf(name, value) : value]),
    );
    return {
      message: isInference ? { parameters: (message as Inference).parameters } : message,
      tensors,
      attachment: attachment.cutBytes(attachment.length),
    };
  } catch (thrown) {
    if (asError(thrown).code === 'INTERNAL') throw thrown;
    return decoded(fuzzCase, reply, undefined);
  } finally {
    payloads.forEach(disposePayload);
  }
}

const told = ({ outcome, detail }: Seen): string =>
  outcome === 'accepted' ? 'accepted it' : `refused it (${detail})`;

export function versusSubject(
  first: FuzzServer,
  second: FuzzServer,
  given: ServerSettings,
  options: CompareOptions,
): Subject {
  const { schema, tolerance = 1e-4, ignore = [] } = options;
  if (!(typeof tolerance === 'number' && tolerance >= 0))
    throw invalid('tolerance', tolerance, 'it must be 0 or more');
  if (!isList(ignore)) throw invalid('ignore', ignore, 'it must be an array');
  const ignored = new Set(ignore.map((place) => checkText('ignore', place)));
  const settings = { ...given, replyForm: (fuzzCase: FuzzCase) => methodOf(fuzzCase, schema)?.response.form };
  const [one, other] = [new ServerSubject(first, settings), new ServerSubject(second, settings)];
  const stop = async (): Promise<void> => {
    await Promise.all([one.stop(), other.stop()]);
  };

  async function observeBoth(fuzzCase: FuzzCase): Promise<[Seen, Seen]> {
    const both = [one.observe(fuzzCase), other.observe(fuzzCase)] as const;
    // Neither may still be starting when the other's failure ends the run.
    await Promise.allSettled(both);
    // They must have the same state.
    if (!one.isRunning || !other.isRunning) await stop();
    return Promise.all(both);
  }

  function between(fuzzCase: FuzzCase, a: Seen, b: Seen): Difference[] {
    if (!a.reply || !b.reply) return [];
    const [x, y] = [a.reply, b.reply].map((reply) => decoded(fuzzCase, reply, methodOf(fuzzCase, schema)));
    const isIgnored = ({ place }: Difference): boolean =>
      [...ignored].some((each) => `${place}.`.startsWith(`${each}.`));
    return [...differences(x, y, tolerance)].filter((difference) => !isIgnored(difference));
  }

  async function observe(fuzzCase: FuzzCase): Promise<Seen> {
    const [a, b] = await observeBoth(fuzzCase);
    for (const [seen, which] of [
      [a, 'the first'],
      [b, 'the second'],
    ] as const) {
      const who = a.outcome === b.outcome ? 'both' : which;
      if (isWrong(fuzzCase.verdict, seen))
        return { ...seen, ...seenAs(seen.outcome, [who, seen.detail].filter(Boolean).join(': ')) };
    }
    if ((a.outcome === 'accepted') !== (b.outcome === 'accepted'))
      return {
        ...seenAs('differed', `the first ${told(a)}, and the second ${told(b)}`),
        cause: String(a.outcome === 'accepted'),
      };
    if (between(fuzzCase, a, b).length === 0) return a;
    // A time, a counter or a random id differs between two replies of one server too.
    await sleep(2);
    const [c, d] = await observeBoth(fuzzCase);
    for (const { place } of [...between(fuzzCase, a, c), ...between(fuzzCase, b, d)])
      if (place.startsWith('message.')) ignored.add(place);
    const found = between(fuzzCase, a, b);
    if (found.length === 0) return a;
    const text = found
      .slice(0, 3)
      .map((each) => each.text)
      .join('; ');
    return {
      ...seenAs('differed', `in their replies, ${text}`),
      cause: [...new Set(found.map(({ place }) => place))].join(),
    };
  }

  return { observe, stop, whenListening: one.whenListening.bind(one) };
}
