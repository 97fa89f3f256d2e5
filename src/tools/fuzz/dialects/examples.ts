// The calls that a user gives to start from.
import { asBytes, NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import { checkObject, invalid, isList } from '../../../core/checks.js';
import { asError, inContext, TensorwireError } from '../../../core/errors.js';
import type { MessageType } from '../../../schema/message-type.js';
import { tensorMap, type Tensors } from '../../../schema/payload/layout.js';
import type { Message } from '../../../schema/plan.js';
import { inputOf, type ProtoCarrier } from '../inputs/carrier.js';
import type { Input } from '../inputs/request.js';
import { blankMessage } from '../values.js';

/** A valid call, from which the fuzzer makes its cases. */
export interface FuzzExample {
  /** The method that the call is for, as `Service.Method`. The default is the option `method`. */
  readonly method?: string | undefined;
  /** The call's message. It need not describe the tensors, if the fuzzer can work that out from the layout. */
  readonly message?: object | undefined;
  /** The tensors that the message's layout describes. */
  readonly tensors?: Tensors | undefined;
  /** The call's attachment as raw bytes, in place of `tensors`. */
  readonly attachment?: Bytes | undefined;
}

export function checkExamples(examples: readonly FuzzExample[] = []): readonly FuzzExample[] {
  if (!isList(examples)) throw invalid('examples', examples, 'it must be an array of { message, tensors }');
  for (const example of examples) checkObject('an example', example);
  return examples;
}

export const inputsOf = ({ tensors = [] }: FuzzExample): Input[] =>
  Array.from(tensorMap('tensors', tensors), ([name, tensor]) => inputOf(name, tensor));

/** A file of one tensor names it after the file, which the layout need not do. */
function underItsName(tensors: Input[], described: readonly { name: string }[] = []): Input[] {
  const [[tensor], [only]] = [tensors, described];
  return tensor && only && tensors.length + described.length === 2
    ? [{ ...tensor, name: only.name }]
    : tensors;
}

function packed(
  carrier: ProtoCarrier,
  type: MessageType,
  message: Message,
  example: FuzzExample,
): [Uint8Array, Uint8Array] {
  const given = inputsOf(example);
  const attachment = asBytes('attachment', example.attachment ?? NO_BYTES).slice();
  if (given.length === 0) return [type.encode(message), attachment];
  if (!carrier.describer)
    throw invalid('tensors', example.tensors, `${type.name} has no layout to describe them`);
  if (attachment.length > 0)
    throw invalid('tensors', example.tensors, 'they would be the attachment, which is given too');
  const tensors = underItsName(given, carrier.describer.all(carrier.copy(message)));
  try {
    return carrier.pack({ message, tensors });
  } catch (mismatch) {
    if (!(mismatch instanceof TensorwireError)) throw mismatch;
    try {
      return carrier.pack({ message: carrier.describe({ message, tensors }).message, tensors });
    } catch {
      throw mismatch;
    }
  }
}

/** The example's two parts, which its method's reader takes. */
export function partsOf(
  carrier: ProtoCarrier,
  type: MessageType,
  example: FuzzExample,
): [Uint8Array, Uint8Array] {
  try {
    const message = (example.message ?? blankMessage(type.plan)) as Message;
    // The trip names what is wrong with the message, which a copy would not.
    type.encode((type.layout?.fields.encodable(message) ?? message) as Message);
    const parts = packed(carrier, type, message, example);
    carrier.unpack(...parts);
    return parts;
  } catch (thrown) {
    throw inContext(`an example of ${type.name}`, asError(thrown));
  }
}
