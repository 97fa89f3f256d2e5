// A receive from another process. It is a pipe of three messages: the request, the tensor or an error, and the
// receiver's receipt. Until that receipt the tensor stays the producer's, so a receiver that goes away takes nothing with it.
import { ignore } from '../../../core/abort.js';
import type { Device } from '../../../core/device/device.js';
import { asError, fieldError, inContext, limitError, type TensorwireError } from '../../../core/errors.js';
import { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { typeText } from '../../../core/tensor/shape.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { rawMethod, type RawMethod } from '../../../rpc/raw-method.js';
import type { Route } from '../../../rpc/server/services.js';
import { faultFrom, faultText, parseFields } from '../faults.js';
import { pipeHandler } from '../pipe/ends.js';
import { pipeSettings } from '../pipe/options.js';
import type { Pipe } from '../pipe/pipe.js';
import { checkSlot, type Claim, type Slot, type Table } from './table.js';

const SERVICE = 'tensorwire.RendezvousService';
export const RECEIVE: RawMethod = { ...rawMethod(SERVICE, 'Receive'), contentType: 0 };
export const STATUS: RawMethod = { ...rawMethod(SERVICE, 'Status'), contentType: 0 };
/** A receive always copies. */
export const PIPES = pipeSettings({ shares: false });

/** A status is read with no pause. */
const MAX_STATUS_BYTES = 64 * 1024;

/** Both methods reply with this: a message whose field 1 is a uint64. */
export function readIncarnation(reply: Uint8Array): bigint {
  if (reply.length > MAX_STATUS_BYTES) throw limitError("a status's size", reply.length, MAX_STATUS_BYTES);
  const reader = new ProtoReader('RendezvousStatus', reply);
  let incarnation: bigint | undefined;
  while (reader.more) {
    if (reader.field() === 1) incarnation = BigInt.asUintN(64, reader.int64());
    else reader.skip();
  }
  return reader.required('incarnation', incarnation);
}

/** The metadata of a message that should hold nothing else. */
async function readText(pipe: Pipe): Promise<string> {
  const { metadata } = await pipe.readDescriptor();
  pipe.skip();
  return metadata;
}

export function mismatch(wanted: string, tensor: Tensor): TensorwireError | undefined {
  const given = typeText(tensor.dtype, tensor.shape);
  return wanted === given
    ? undefined
    : fieldError('MISMATCH', 'into', wanted, `the tensor is ${given}`, given);
}

const meansGone = ({ code }: TensorwireError): boolean => ['CONNECTION', 'CLOSED', 'TIMEOUT'].includes(code);

async function sendClaimed(pipe: Pipe, claim: Claim): Promise<void> {
  try {
    // A receiver that refuses the tensor closes without reading it, and its receipt can still be read.
    await pipe.write({ tensors: [claim.tensor] }).catch((thrown: unknown) => {
      if (!meansGone(asError(thrown))) throw thrown;
    });
    const receipt = await readText(pipe);
    claim.finish(receipt ? faultFrom(receipt, pipe.peer) : undefined);
  } catch (thrown) {
    const error = asError(thrown);
    if (meansGone(error)) claim.requeue();
    else claim.finish(error);
    throw error;
  }
}

async function serve(pipe: Pipe, table: Table): Promise<void> {
  const gone = new AbortController();
  void pipe.ended.then(gone.abort.bind(gone));
  try {
    const { step, key, type } = parseFields(await readText(pipe));
    const claim = await table.consume(checkSlot(step, key), gone.signal);
    const error = typeof type === 'string' ? mismatch(type, claim.tensor) : undefined;
    if (error === undefined) await sendClaimed(pipe, claim);
    else claim.finish(inContext(`the receiver at ${pipe.peer ?? ''}`, error));
    if (error) throw error;
  } catch (thrown) {
    await pipe.write({ metadata: faultText(thrown) }).catch(ignore);
  }
  await pipe.close().catch(ignore);
}

export function rendezvousRoutes(table: Table, incarnation: bigint): Route[] {
  const status = new Uint8Array(new ProtoWriter().begin().integer(1, incarnation).finish());
  const onPipe = (pipe: Pipe): Promise<void> => serve(pipe, table);
  return [
    { ...RECEIVE, handle: pipeHandler(PIPES, () => status, onPipe) },
    { ...STATUS, handle: (call) => (call.attachment.dispose(), { message: status }) },
  ];
}

/** Closes the pipe, whatever happens. */
export async function receiveOver(
  pipe: Pipe,
  slot: Slot,
  destination: Tensor | Device,
  maxTensorSize: number,
  signal: AbortSignal,
): Promise<Tensor> {
  let made: Tensor | undefined;
  let receipt: string | undefined;
  try {
    const type = destination instanceof Tensor ? typeText(destination.dtype, destination.shape) : undefined;
    await pipe.write({ metadata: JSON.stringify({ ...slot, type }) }, { signal });
    const { metadata, tensors } = await pipe.readDescriptor({ signal });
    const [wanted] = tensors;
    if (wanted === undefined) throw faultFrom(metadata, pipe.peer);
    try {
      if (!(destination instanceof Tensor) && wanted.byteLength > maxTensorSize)
        throw limitError("a tensor's size", wanted.byteLength, maxTensorSize, 'maxTensorSize');
      const into =
        destination instanceof Tensor
          ? destination
          : (made = Tensor.allocate(wanted, wanted.byteLength, 'any', destination));
      await pipe.read({ tensors: [into], signal });
      receipt = '';
      return into;
    } catch (thrown) {
      if (!signal.aborted) receipt = faultText(thrown);
      made?.dispose();
      throw thrown;
    }
  } finally {
    // The receipt has left before the caller goes on, since that may end the process.
    const told = receipt === undefined ? undefined : pipe.write({ metadata: receipt }).catch(ignore);
    pipe.close({ flush: receipt !== undefined }).catch(ignore);
    await told;
  }
}
