import { FrameParser } from 'tensorwire/wire';

const facts = ({ code, message, field, value, limit, offset }) => ({
  code,
  message,
  field,
  value,
  limit,
  offset,
});

/** Parses `bytes` in pieces of `pieceSize()` bytes. Frames come back as plain data, and a thrown error as `error`. */
export function parsePieces(bytes, pieceSize = () => bytes.length, limits = {}) {
  const frames = [];
  const parser = new FrameParser((frame) => {
    const plain = { ...frame };
    for (const key of ['attachment', 'data'])
      if (frame[key]) plain[key] = Buffer.from(frame[key].cutBytes(Infinity));
    if (frame.message) plain.message = Buffer.from(frame.message);
    frames.push(plain);
  }, limits);
  try {
    for (let position = 0; position < bytes.length;) {
      // Each piece is spoiled after use, so a parser that kept a view of it would show.
      const piece = Buffer.from(bytes.subarray(position, (position += pieceSize())));
      parser.push(piece);
      piece.fill(0xaa);
    }
    parser.end();
    return { frames };
  } catch (error) {
    return { frames, error };
  }
}

/** A result in a form that two runs can be compared in. */
export const comparable = ({ frames, error }) => ({
  frames: frames.map((frame) => (frame.error ? { ...frame, error: facts(frame.error) } : frame)),
  error: error && facts(error),
});
