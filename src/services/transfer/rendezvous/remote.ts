// A receive from another process. It is a pipe of three messages: the request, the tensor or an error, and the
// receiver's verdict. Until that verdict the tensor is only lent, so a receiver that goes away takes nothing with it.
import { ignore } from '../../../core/abort.js';
import type { Device } from '../../../core/device/device.js';
import { asError, fieldError, inContext, limitError, type TensorwireError } from '../../../core/errors.js';
import { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { typeText } from '../../../core/tensor/shape.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { rawImplementation, type Implementation } from '../../../rpc/server/services.js';
import { faultFrom, faultText, parseFields } from '../faults.js';
import { pipeMethod } from '../pipe/ends.js';
import type { PipeSettings } from '../pipe/options.js';
import type { Pipe } from '../pipe/pipe.js';
import { checkSlot, type Loan, type Slot, type Table } from './table.js';

export const SERVICE = 'tensorwire.RendezvousService';
export const RECEIVE = { service: SERVICE, method: 'Receive' };
export const STATUS = { service: SERVICE, method: 'Status' };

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

async function lend(pipe: Pipe, loan: Loan): Promise<void> {
  try {
    // A receiver that refuses the tensor closes without reading it, and its verdict can still be read.
    await pipe.write({ tensors: [loan.tensor] }).catch((thrown: unknown) => {
      if (!meansGone(asError(thrown))) throw thrown;
    });
    const verdict = await readText(pipe);
    loan.finish(verdict ? faultFrom(verdict, pipe.peer) : undefined);
  } catch (thrown) {
    const error = asError(thrown);
    if (meansGone(error)) loan.giveBack();
    else loan.finish(error);
    throw error;
  }
}

async function serve(pipe: Pipe, table: Table): Promise<void> {
  const gone = new AbortController();
  void pipe.ended.then(gone.abort.bind(gone));
  try {
    const { step, key, type } = parseFields(await readText(pipe));
    const loan = await table.consume(checkSlot(step, key), gone.signal);
    const error = typeof type === 'string' ? mismatch(type, loan.tensor) : undefined;
    if (error === undefined) await lend(pipe, loan);
    else loan.finish(inContext(`the receiver at ${pipe.peer ?? ''}`, error));
    if (error) throw error;
  } catch (thrown) {
    await pipe.write({ metadata: faultText(thrown) }).catch(ignore);
  }
  await pipe.close().catch(ignore);
}

export function rendezvousMethods(
  table: Table,
  incarnation: bigint,
  settings: PipeSettings,
): Map<string, Implementation> {
  const status = new Uint8Array(new ProtoWriter().begin().integer(1, incarnation).finish());
  return new Map([
    [
      RECEIVE.method,
      pipeMethod(
        settings,
        () => status,
        (pipe) => serve(pipe, table),
      ),
    ],
    [STATUS.method, rawImplementation((call) => (call.attachment.dispose(), { message: status }))],
  ]);
}

/** Closes the pipe, whatever happens. */
export async function receiveOver(
  pipe: Pipe,
  slot: Slot,
  home: Tensor | Device,
  maxTensorSize: number,
  signal: AbortSignal,
): Promise<Tensor> {
  let made: Tensor | undefined;
  let verdict: string | undefined;
  try {
    const type = home instanceof Tensor ? typeText(home.dtype, home.shape) : undefined;
    await pipe.write({ metadata: JSON.stringify({ ...slot, type }) }, { signal });
    const { metadata, tensors } = await pipe.readDescriptor({ signal });
    const [wanted] = tensors;
    if (wanted === undefined) throw faultFrom(metadata, pipe.peer);
    try {
      if (!(home instanceof Tensor) && wanted.byteLength > maxTensorSize)
        throw limitError("a tensor's size", wanted.byteLength, maxTensorSize, 'maxTensorSize');
      const into =
        home instanceof Tensor ? home : (made = Tensor.allocate(wanted, wanted.byteLength, 'any', home));
      await pipe.read({ tensors: [into], signal });
      verdict = '';
      return into;
    } catch (thrown) {
      if (!signal.aborted) verdict = faultText(thrown);
      made?.dispose();
      throw thrown;
    }
  } finally {
    // The verdict has left before the caller goes on, since that may end the process.
    const told = verdict === undefined ? undefined : pipe.write({ metadata: verdict }).catch(ignore);
    pipe.close({ flush: verdict !== undefined }).catch(ignore);
    await told;
  }
}
