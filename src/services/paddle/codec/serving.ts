// Paddle Serving's Request and Response, of releases 0.7 to 0.9.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { asError, inContext, limitError } from '../../../core/errors.js';
import { appendField, built } from '../../../core/protobuf/parts.js';
import { DELIMITED, type ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { checkLodSize, offsetCount } from '../../../core/tensor/lod.js';
import { show } from '../../../core/text.js';
import type { PayloadReader, Placer } from '../../../schema/payload/filling.js';
import { MESSAGE_LIMITS } from '../../../schema/payload/limits.js';
import { HEAP_COST, type Meter, type Paced } from '../../../schema/payload/meter.js';
import {
  checkName,
  eachVarint,
  nested,
  readName,
  readText,
  skipField,
} from '../../../schema/payload/paced-fields.js';
import type { Packed } from '../../../schema/payload/raw.js';
import { badVariable, serverError } from './errors.js';
import {
  decodeServingTensor,
  encodeServingTensor,
  isStrings,
  type Direction,
  type ServingTensor,
  type ServingType,
} from './serving-tensor.js';

export interface ServingRequest {
  readonly tensors: readonly ServingTensor[];
  /** Aliases. None means all. */
  readonly fetch: readonly string[];
  readonly logId: bigint;
}

export interface ServingModel {
  readonly engineName: string;
  readonly tensors: readonly ServingTensor[];
}

export interface ServingReply {
  readonly models: readonly ServingModel[];
  /** Microseconds since 1970. The last two are the call's start and end. */
  readonly profileTimes: readonly number[];
}

const MAX_ITEMS = MESSAGE_LIMITS.maxTensors;

const writer = new ProtoWriter();

function appendTensors(
  out: IOBuf,
  tensors: readonly ServingTensor[],
  direction: Direction,
  anyDtype: boolean,
): void {
  for (const tensor of tensors) {
    try {
      appendField(out, 1, encodeServingTensor(tensor, direction, anyDtype));
    } catch (thrown) {
      throw inContext(`tensor ${show(tensor.alias)}`, asError(thrown));
    }
  }
}

function packedBy(build: (out: IOBuf) => void): Packed {
  const parts = built(new IOBuf(), build);
  return { message: NO_BYTES, messageTail: parts.length, attachment: parts };
}

export function encodeServingRequest({ tensors, fetch, logId }: ServingRequest, anyDtype: boolean): Packed {
  return packedBy((out) => {
    appendTensors(out, tensors, 'request', anyDtype);
    writer.begin();
    for (const alias of fetch) writer.text(2, checkName('fetch', alias));
    if (logId !== 0n) writer.integer(4, logId);
    out.appendCopy(writer.finish());
  });
}

/** It has only the fields that every release from 0.7 on reads alike. */
export function encodeServingReply({ models, profileTimes }: ServingReply, anyDtype: boolean): Packed {
  return packedBy((out) => {
    for (const { engineName, tensors } of models) {
      const model = built(new IOBuf(), (inner) => {
        appendTensors(inner, tensors, 'reply', anyDtype);
        if (checkName('engineName', engineName))
          inner.appendCopy(writer.begin().text(2, engineName).finish());
      });
      appendField(out, 1, model);
    }
    out.appendCopy(writer.begin().packed(2, profileTimes).finish());
  });
}

/** Bounds what one message makes us hold besides its elements, over all its tensors. */
class ItemBudget {
  #items = 0;
  #values = 0;
  readonly #meter: Meter;

  constructor(meter: Meter) {
    this.#meter = meter;
  }

  item<T>(value: T): T {
    this.#meter.holdObjects(
      typeof value === 'object' ? 2 * HEAP_COST.collection : HEAP_COST.item + HEAP_COST.boxed,
    );
    if (++this.#items > MAX_ITEMS)
      throw limitError('the number of tensors, models and names', this.#items, MAX_ITEMS);
    return value;
  }

  addTensor(tensors: Map<string, ServingTensor>, tensor: ServingTensor): void {
    const { alias, value } = this.item(tensor);
    this.#values += offsetCount(value.lod ?? []) + (isStrings(value) ? value.data.length : 0);
    checkLodSize(0, this.#values);
    if (tensors.has(alias)) throw badVariable('alias_name', alias, 'it comes twice');
    tensors.set(alias, tensor);
  }
}

const readTensor: typeof decodeServingTensor = (reader, ...rest) =>
  nested(reader, 'Tensor', decodeServingTensor(reader, ...rest));

export const servingRequestReader: PayloadReader<ServingRequest> = function* (bytes, placer) {
  const { meter } = placer;
  const reader = meter.open('Request', bytes);
  const [budget, tensors, fetch] = [new ItemBudget(meter), new Map<string, ServingTensor>(), [] as string[]];
  let logId = 0n;
  while (reader.more) {
    const field = reader.field();
    if (field === 1) budget.addTensor(tensors, yield* readTensor(reader, placer, 'request'));
    else if (field === 2) fetch.push(budget.item(readName(reader, meter, 'fetch_var_names')));
    else if (field === 4) logId = BigInt.asUintN(64, reader.int64());
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
  return { tensors: [...tensors.values()], fetch, logId };
};

type TypeOf = (alias: string) => ServingType | undefined;

function* readModel(
  reader: ProtoReader,
  placer: Placer,
  budget: ItemBudget,
  typeOf: TypeOf | undefined,
): Paced<ServingModel> {
  const { meter } = placer;
  const tensors = new Map<string, ServingTensor>();
  let engineName = '';
  while (reader.more) {
    const field = reader.field();
    if (field === 1) budget.addTensor(tensors, yield* readTensor(reader, placer, 'reply', typeOf));
    else if (field === 2) engineName = yield* readText(reader, meter, true);
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
  return budget.item({ engineName, tensors: [...tensors.values()] });
}

/** `typeOf` gives the config's type for an output. */
export function servingReplyReader(typeOf?: TypeOf): PayloadReader<ServingReply> {
  return function* (bytes, placer) {
    const { meter } = placer;
    const reader = meter.open('Response', bytes);
    const [budget, models, profileTimes] = [new ItemBudget(meter), [] as ServingModel[], [] as number[]];
    let [third, errorNumber] = [0, 0];
    let [oldText, errorText]: (string | undefined)[] = [];
    while (reader.more) {
      const field = reader.field();
      if (field === 1)
        models.push(yield* nested(reader, 'ModelOutput', readModel(reader, placer, budget, typeOf)));
      else if (field === 2)
        yield* eachVarint(reader, meter, () => profileTimes.push(budget.item(Number(reader.int64()))));
      else if (field === 3) third = reader.int32();
      else if (field === 4 && reader.wireType === DELIMITED) oldText = yield* readText(reader, meter, true);
      else if (field === 5) errorNumber = reader.int32();
      else if (field === 6) errorText = yield* readText(reader, meter, true);
      else yield* skipField(reader, meter);
      if (meter.due()) yield;
    }
    // Field 3 is err_no up to 0.8, where 4 is its text; in 0.9 it is the flag profile_server, and 4 is a number.
    if (third !== 1 || oldText !== undefined || models.length === 0) errorNumber ||= third;
    if (errorNumber === 0) return { models, profileTimes };
    throw serverError('err_no', errorNumber, errorText ?? oldText ?? '');
  };
}
