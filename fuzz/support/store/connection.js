// Calls to a store and to Fluid's service, made with protobufjs and none of the library's code, so that a frame can stop anywhere.
import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { call, decode, frame } from '../../../test/support/oracle.js';
import { STORE_METHODS, storeCall } from '../../../test/support/store-frames.js';
import { inTime, SERVER_PATH } from '../live.js';

/** Gives `onFrame` the decoded meta, the message and the attachment of each frame that arrives. */
export function readFrames(socket, onFrame) {
  let rest = Buffer.alloc(0);
  socket.on('error', () => {});
  socket.on('data', (chunk) => {
    rest = Buffer.concat([rest, chunk]);
    for (let end; rest.length >= 12 && rest.length >= (end = 12 + rest.readUInt32BE(4));) {
      const start = 12 + rest.readUInt32BE(8);
      const meta = decode('RpcMeta', rest.subarray(12, start));
      const middle = end - (meta.attachment_size ?? 0);
      onFrame(meta, rest.subarray(start, middle), rest.subarray(middle, end));
      rest = rest.subarray(end);
    }
  });
}

export class Connection {
  closed = false;
  #socket = connect(SERVER_PATH);
  #onReply;

  constructor() {
    readFrames(this.#socket, (...parts) => this.#onReply(parts));
    this.#socket.on('close', () => this.#onReply?.());
  }

  /**
   * Sends all of a call but its last `withheld` bytes. The function that it returns sends those, and resolves to the
   * reply. Its `refusal` is the error's text, if it is one. A `message` that is bytes is for Fluid's service.
   */
  start(method, message, attachment = [], withheld = 0) {
    const Reply = STORE_METHODS[method]?.resolvedResponseType;
    const bytes = Reply
      ? storeCall(method, message, attachment)
      : frame(call(method, 1), message, attachment);
    const replied = new Promise((resolve) => (this.#onReply = resolve));
    const cut = Math.max(0, bytes.length - withheld);
    this.#socket.write(bytes.subarray(0, cut));
    return async () => {
      if (withheld > 0) this.#socket.write(bytes.subarray(cut));
      const parts = await inTime(method, replied);
      assert.ok(parts, `the server closed the connection at a ${method}`);
      const [{ response, user_fields: fields }, reply, data] = parts;
      if (!response?.error_code)
        return { data, ...Reply?.toObject(Reply.decode(reply), { longs: Number, arrays: true }) };
      const typed = response.error_code === 1003 && (fields?.code !== undefined || !Reply);
      assert.ok(typed, `a refusal is not typed: ${response.error_code} ${response.error_text}`);
      return { refusal: response.error_text };
    };
  }

  call(method, message, attachment) {
    return this.start(method, message, attachment)();
  }

  close() {
    this.closed = true;
    this.#socket.destroy();
  }
}
