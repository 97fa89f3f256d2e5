// The matrix's service on tensorwire, and the schema that all its parts share.
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { loadProto, rpcError } from 'tensorwire/rpc';

export const PROTO = new URL('matrix.proto', import.meta.url);

const DTYPES = { FLOAT: 'float32', LONG: 'int64' };

/** The in-house layout, as a user would write it. */
export const layouts = {
  'matrix.Batch': ({ slots }) =>
    slots.map(({ label, kind, dims, start, bytes }) => ({
      name: label,
      dtype: DTYPES[kind],
      shape: dims,
      offset: start,
      byteLength: bytes,
    })),
};
export default layouts;

export const schema = loadProto(PROTO, { layouts });
export const Matrix = schema.service('matrix.Matrix');

export function batchOf(tensors) {
  let end = 0;
  const slots = [...tensors].map(([label, { dtype, shape, byteLength }]) => {
    const start = Math.ceil(end / 64) * 64;
    end = start + byteLength;
    return { label, kind: dtype === 'float32' ? 'FLOAT' : 'LONG', dims: shape, start, bytes: byteLength };
  });
  return { slots };
}

async function echoStream(stream) {
  for await (const message of stream) {
    const bye = message.equals('bye');
    try {
      if (bye) break;
      await stream.write(message);
    } finally {
      message.dispose();
    }
  }
}

export function handlersFor({ name = 'server', streams = true } = {}) {
  return {
    Echo(call) {
      call.disposeAfterReply(call.attachment);
      return { message: call.message, attachment: call.attachment, userFields: call.userFields };
    },
    async Act(call) {
      const { only = name, sleepMs, errorCode, errorText = '' } = call.message;
      if (only === name && sleepMs) await sleep(sleepMs, undefined, { ref: false });
      if (only === name && errorCode) throw rpcError(errorCode, errorText);
      const { peer, logId, traceId, requestId, timeoutMs, identity: user } = call;
      const onStream = streams ? (...all) => Promise.all(all.map(echoStream)) : undefined;
      const unresolvedPath = call.http?.unresolvedPath;
      return {
        message: { server: name, peer, logId, traceId, requestId, timeoutMs, user, unresolvedPath },
        onStream,
      };
    },
    Scale(call) {
      const doubled = (tensor) =>
        tensor.dtype === 'float32'
          ? Tensor.wrap(
              tensor.data.map((value) => 2 * value),
              tensor.shape,
            )
          : tensor;
      const tensors = new Map([...call.tensors].reverse().map(([label, tensor]) => [label, doubled(tensor)]));
      call.disposeAfterReply(...call.tensors.values());
      return { message: batchOf(tensors), tensors };
    },
    Relay(call) {
      call.disposeAfterReply(...call.tensors.values());
      return { message: {}, tensors: call.tensors };
    },
    Bare(call) {
      call.disposeAfterReply(call.attachment);
      return { message: {}, attachment: call.attachment };
    },
  };
}
