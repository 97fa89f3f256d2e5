// Reads a request or a reply of REST: its JSON, and then the tensors of the binary extension, each into its place.
import { fieldError, limitError } from '../../../core/errors.js';
import type { DType } from '../../../core/tensor/dtype.js';
import { NO_LOD } from '../../../core/tensor/lod.js';
import { MAX_RANK, type Shape } from '../../../core/tensor/shape.js';
import type { Tensor, TensorSpec } from '../../../core/tensor/tensor.js';
import type { Fills, PayloadReader, Placer } from '../../../schema/payload/filling.js';
import type { Integers } from '../../../schema/payload/layout.js';
import { HEAP_COST, type Paced } from '../../../schema/payload/meter.js';
import type { AnsweredRequest, Payload } from '../../../schema/payload/raw.js';
import { tensorText, typeText, type Role, type TensorType } from '../../../schema/signature.js';
import { BytesTensor, countOf, splitStrings } from '../bytes-tensor.js';
import {
  askedInRegion,
  MAX_PARAMETERS,
  newName,
  payloadWith,
  REGION,
  typeIn,
  type Inference,
  type InRegion,
  type Parameter,
  type Parameters,
} from '../messages.js';
import type { Value } from '../values.js';
import { JsonReader } from './json-reader.js';
import { modelIn } from './paths.js';
import { checkFitsJson, readNumbers, readStrings } from './read-data.js';

/** The header that says how much of a body is JSON. With 0, a request is only the bytes of its model's one input. */
export const JSON_SIZE = 'inference-header-content-length';
/** The parameter that a tensor has in place of `data`. */
export const BINARY_SIZE = 'binary_data_size';

interface Binary extends TensorType {
  readonly byteLength: number;
}

const specOf = (dtype: DType, shape: Shape): TensorSpec => ({ dtype, shape, lod: NO_LOD });

function* readBytes(owner: string, byteLength: number, placer: Placer, name?: string): Fills<Tensor> {
  const tensor = placer.tensor(owner, specOf('uint8', [byteLength]), byteLength, name, 'cpu');
  yield tensor.elements;
  return tensor;
}

/** The JSON of one body. */
class Head {
  /** In the JSON's order. Those that are binary have no elements yet. */
  readonly tensors = new Map<string, Value | Binary>();
  readonly inRegion = new Map<string, InRegion>();
  readonly chosen = new Map<string, Parameters>();
  readonly #json: JsonReader;
  readonly #role: Role;
  readonly #placer: Placer;
  readonly #request: AnsweredRequest | undefined;

  constructor(bytes: Uint8Array, role: Role, placer: Placer, request: AnsweredRequest | undefined) {
    this.#json = new JsonReader(bytes, placer.meter);
    this.#role = role;
    this.#placer = placer;
    this.#request = request;
  }

  *read(): Paced<Omit<Inference, 'tensors'>> {
    const json = this.#json;
    const { maxTensors } = this.#placer.limits;
    const found = { model_name: '', model_version: '', id: '', parameters: {} };
    yield* json.advance();
    yield* json.object('the body', (key) => {
      if (key === this.#role) return json.array(key, maxTensors, () => this.#tensor());
      if (key === 'outputs') return json.array(key, maxTensors, () => this.#chosenOutput());
      if (key === 'parameters') return keep(found, key, this.#parameters());
      return Object.hasOwn(found, key) ? keep(found, key, json.string(key)) : undefined;
    });
    yield* json.advance();
    const { model_name: model, model_version: version, id, parameters } = found;
    return { model, version, id, parameters, inRegion: this.inRegion, chosen: this.chosen };
  }

  *#parameters(): Paced<Parameters> {
    const json = this.#json;
    const all = new Map<string, Parameter>();
    yield* json.object('parameters', function* (key) {
      if (all.size === MAX_PARAMETERS)
        throw limitError('the number of parameters', all.size + 1, MAX_PARAMETERS);
      json.meter.holdMember('map', all.size);
      all.set(newName("a parameter's name", key, all), yield* json.scalar(`parameters.${key}`));
    });
    return Object.fromEntries(all);
  }

  /** The members of a tensor's object, in which `data` is the number of its elements. */
  *#members(): Paced<{
    name?: string;
    datatype?: string;
    shape?: Integers;
    data?: number;
    parameters: Parameters;
  }> {
    const json = this.#json;
    const found = { parameters: {} };
    json.meter.holdObjects(2 * HEAP_COST.collection);
    yield* json.object('a tensor', (key) => {
      if (key === 'name' || key === 'datatype') return keep(found, key, json.string(key));
      if (key === 'shape')
        return keep(
          found,
          key,
          json.array(key, MAX_RANK, () => json.scalar('a size')),
        );
      if (key === 'parameters') return keep(found, key, this.#parameters());
      if (key !== 'data') return undefined;
      if (json.token !== '[' || key in found) throw json.unexpected(key, 'one array');
      return keep(found, key, json.countLeaves());
    });
    return found;
  }

  *#chosenOutput(): Paced {
    const { name, parameters } = yield* this.#members();
    this.chosen.set(newName("an output's name", name, this.chosen), parameters);
  }

  *#tensor(): Paced {
    const rewind = this.#json.mark();
    const { name: given, datatype, shape: sizes, data, parameters } = yield* this.#members();
    const name = newName("a tensor's name", given, this.tensors);
    const owner = tensorText(this.#role, name);
    if (sizes === undefined)
      throw fieldError('BAD_VARIABLE', `the shape of ${owner}`, sizes, 'it must be an array of sizes');
    const type = typeIn(owner, datatype, sizes);
    const claimed = parameters[BINARY_SIZE];
    if (REGION in parameters || askedInRegion(this.#request, name)) {
      this.inRegion.set(name, { ...type, parameters });
    } else if (claimed === undefined) {
      const count = countOf(type.shape, 'BAD_VARIABLE');
      if ((data ?? 0) !== count)
        throw fieldError(
          'BAD_VARIABLE',
          `the number of elements of ${owner}`,
          data,
          `${typeText(type)} has ${count}`,
          count,
        );
      if (count > 0) checkFitsJson(owner, type.dtype);
      rewind();
      this.tensors.set(name, yield* this.#data(name, type));
    } else {
      const field = `${BINARY_SIZE} of ${owner}`;
      if (data !== undefined) throw fieldError('BAD_VARIABLE', field, claimed, 'the tensor has data too');
      if (typeof claimed !== 'number' || !Number.isSafeInteger(claimed) || claimed < 0)
        throw fieldError('BAD_VARIABLE', field, claimed, 'it must be an integer of 0 or more', 0);
      if (type.dtype !== 'bytes' && claimed !== type.byteLength)
        throw fieldError(
          'BAD_VARIABLE',
          field,
          claimed,
          `${typeText(type)} takes ${type.byteLength} bytes`,
          type.byteLength,
        );
      this.tensors.set(name, { ...type, byteLength: claimed });
    }
  }

  /** Reads the tensor's object again, now that its type and its size are known to agree. */
  *#data(name: string, { dtype, shape, byteLength }: Binary): Paced<Value> {
    const [json, owner] = [this.#json, tensorText(this.#role, name)];
    if (dtype === 'bytes') {
      const found = { data: [] };
      yield* json.object(owner, (key) =>
        key === 'data' ? keep(found, key, readStrings(json, owner)) : undefined,
      );
      return new BytesTensor(found.data, shape);
    }
    const { tensor, host } = this.#placer.inMessage(specOf(dtype, shape), byteLength, name);
    yield* json.object(owner, (key) => (key === 'data' ? readNumbers(json, owner, host) : undefined));
    return tensor;
  }
}

function* keep(found: Record<string, unknown>, key: string, reading: Paced<unknown>): Paced {
  found[key] = yield* reading;
}

const isBinary = (tensor: Value | Binary): tensor is Binary => !('size' in tensor);

function jsonSizeIn({ envelope, remaining }: Placer): number | undefined {
  const text = envelope.userFields?.get(JSON_SIZE);
  if (text === undefined) return undefined;
  if (/^\d{1,15}$/.test(text) && Number(text) <= remaining) return Number(text);
  throw fieldError(
    'BAD_FRAME',
    JSON_SIZE,
    text,
    `it must be an integer from 0 to ${remaining}, the size of the body`,
    remaining,
  );
}

/** A request that is only bytes gets them as a uint8 tensor with an empty name, since only its model can say what they are. */
export const bodyReader = (role: Role, request?: AnsweredRequest): PayloadReader<Payload<Inference>> =>
  function* (_, placer) {
    const jsonSize = jsonSizeIn(placer);
    const tensors = new Map<string, Value>();
    const { name: model, version } = modelIn(placer.envelope.http?.unresolvedPath ?? '');
    if (jsonSize === 0 && role === 'inputs') {
      tensors.set('', yield* readBytes('the body', placer.remaining, placer));
      return payloadWith({ model, version, id: '', parameters: {}, tensors });
    }
    const json = placer.undescribed(jsonSize ?? placer.remaining);
    yield json;
    const head = new Head(json, role, placer, request);
    const described = yield* head.read();
    placer.freeUndescribed();
    const claimed = [...head.tensors.values()].reduce(
      (sum, tensor) => sum + (isBinary(tensor) ? tensor.byteLength : 0),
      0,
    );
    if (claimed !== placer.remaining)
      throw fieldError(
        'BAD_VARIABLE',
        `the sum of ${BINARY_SIZE}`,
        claimed,
        `${placer.remaining} bytes follow the JSON (${JSON_SIZE})`,
        placer.remaining,
      );
    placer.expectDestinations(head.tensors);
    for (const [name, tensor] of head.tensors) {
      const owner = tensorText(role, name);
      if (!isBinary(tensor)) {
        tensors.set(name, tensor);
      } else if (tensor.dtype === 'bytes') {
        const { bytes } = yield* readBytes(owner, tensor.byteLength, placer, name);
        tensors.set(name, yield* splitStrings(owner, bytes, tensor.shape, placer.meter));
      } else {
        const placed = placer.tensor(owner, specOf(tensor.dtype, tensor.shape), tensor.byteLength, name);
        tensors.set(name, placed);
        yield* placer.fill(placed);
      }
    }
    // An interceptor must see the model that will run, whatever the body claims.
    return payloadWith({ ...described, ...(role === 'inputs' && { model, version }), tensors });
  };
