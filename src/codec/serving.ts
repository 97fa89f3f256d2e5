// Paddle Serving's Request and Response, of releases 0.7 to 0.9.
import { asError, fieldError, inContext, limitError, TensorwireError } from '../base/errors.js';
import { printable, show } from '../base/text.js';
import { NO_BYTES } from '../buffer/bytes.js';
import { IOBuf } from '../buffer/iobuf.js';
import { checkLodSize, offsetCount } from '../tensor/lod.js';
import { appendField, built } from '../wire/proto-parts.js';
import { DELIMITED, ProtoReader } from '../wire/proto-reader.js';
import { ProtoWriter } from '../wire/proto-writer.js';
import type { PayloadReader, Placer } from './filling.js';
import { checkName, MAX_NAME_BYTES } from './fluid-message.js';
import { MESSAGE_LIMITS } from './limits.js';
import type { Packed } from './raw.js';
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

const asMessage = (parts: IOBuf): Packed => ({
  message: NO_BYTES,
  messageTail: parts.length,
  attachment: parts,
});

export function encodeServingRequest({ tensors, fetch, logId }: ServingRequest, anyDtype: boolean): Packed {
  return asMessage(
    built(new IOBuf(), (out) => {
      appendTensors(out, tensors, 'request', anyDtype);
      writer.begin();
      for (const alias of fetch) writer.text(2, checkName('fetch', alias));
      if (logId !== 0n) writer.integer(4, logId);
      out.appendCopy(writer.finish());
    }),
  );
}

/** It has only the fields that every release from 0.7 on reads alike. */
export function encodeServingReply({ models, profileTimes }: ServingReply, anyDtype: boolean): Packed {
  return asMessage(
    built(new IOBuf(), (out) => {
      for (const { engineName, tensors } of models) {
        const model = built(new IOBuf(), (inner) => {
          appendTensors(inner, tensors, 'reply', anyDtype);
          if (checkName('engineName', engineName))
            inner.appendCopy(writer.begin().text(2, engineName).finish());
        });
        appendField(out, 1, model);
      }
      out.appendCopy(writer.begin().packed(2, profileTimes).finish());
    }),
  );
}

/** Bounds what one message makes us hold besides its elements, over all its tensors. */
class Tally {
  #items = 0;
  #values = 0;

  item<T>(value: T): T {
    if (++this.#items > MAX_ITEMS)
      throw limitError('the number of tensors, models and names', this.#items, MAX_ITEMS);
    return value;
  }

  addTensor(tensors: Map<string, ServingTensor>, tensor: ServingTensor): void {
    const { alias, value } = this.item(tensor);
    checkLodSize(
      0,
      (this.#values += offsetCount(value.lod ?? []) + (isStrings(value) ? value.data.length : 0)),
    );
    if (tensors.has(alias)) throw fieldError('BAD_VARIABLE', 'alias_name', alias, 'it comes twice');
    tensors.set(alias, tensor);
  }
}

// eslint-disable-next-line require-yield -- everything is inside the message
export const servingRequestReader: PayloadReader<ServingRequest> = function* (bytes, placer) {
  const reader = new ProtoReader('Request', bytes);
  const [tally, tensors, fetch] = [new Tally(), new Map<string, ServingTensor>(), [] as string[]];
  let logId = 0n;
  while (reader.more) {
    const field = reader.field();
    if (field === 1) tally.addTensor(tensors, decodeServingTensor(reader.view(), placer, 'request'));
    else if (field === 2) fetch.push(tally.item(reader.identifier('fetch_var_names', MAX_NAME_BYTES)));
    else if (field === 4) logId = BigInt.asUintN(64, reader.int64());
    else reader.skip();
  }
  return { tensors: [...tensors.values()], fetch, logId };
};

type TypeOf = (alias: string) => ServingType | undefined;

function readModel(
  bytes: Uint8Array,
  placer: Placer,
  tally: Tally,
  typeOf: TypeOf | undefined,
): ServingModel {
  const reader = new ProtoReader('ModelOutput', bytes);
  const tensors = new Map<string, ServingTensor>();
  let engineName = '';
  while (reader.more) {
    const field = reader.field();
    if (field === 1) tally.addTensor(tensors, decodeServingTensor(reader.view(), placer, 'reply', typeOf));
    else if (field === 2) engineName = reader.text();
    else reader.skip();
  }
  return tally.item({ engineName, tensors: [...tensors.values()] });
}

/** `typeOf` gives the config's type for an output. */
export function servingReplyReader(typeOf?: TypeOf): PayloadReader<ServingReply> {
  // eslint-disable-next-line require-yield -- everything is inside the message
  return function* (bytes, placer) {
    const reader = new ProtoReader('Response', bytes);
    const [tally, models, profileTimes] = [new Tally(), [] as ServingModel[], [] as number[]];
    let [third, errorNumber] = [0, 0];
    let [oldText, errorText]: (string | undefined)[] = [];
    while (reader.more) {
      const field = reader.field();
      if (field === 1) models.push(readModel(reader.view(), placer, tally, typeOf));
      else if (field === 2) reader.repeated(() => profileTimes.push(tally.item(Number(reader.int64()))));
      else if (field === 3) third = reader.int32();
      else if (field === 4 && reader.wireType === DELIMITED) oldText = reader.text();
      else if (field === 5) errorNumber = reader.int32();
      else if (field === 6) errorText = reader.text();
      else reader.skip();
    }
    // Field 3 is err_no up to 0.8, where 4 is its text; in 0.9 it is the flag profile_server, and 4 is a number.
    if (third !== 1 || oldText !== undefined || models.length === 0) errorNumber ||= third;
    if (errorNumber === 0) return { models, profileTimes };
    errorText ??= oldText ?? '';
    const details = { field: 'err_no', value: errorNumber, errorText, remote: true };
    throw new TensorwireError(
      'REMOTE',
      `the server answered with err_no ${errorNumber}: ${printable(errorText, 2000)}`,
      details,
    );
  };
}
