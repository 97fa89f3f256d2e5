import { fieldError, type ErrorCode } from '../errors.js';
import { anyOf } from '../text.js';
import { DTYPE_NAMES, type DType } from './dtype.js';

/** Paddle's `VarType.Type`, as of 3.3.1. */
const PADDLE_CODES: Readonly<Partial<Record<DType, number>>> = {
  bool: 0,
  int16: 1,
  int32: 2,
  int64: 3,
  float16: 4,
  float32: 5,
  float64: 6,
  size_t: 19,
  uint8: 20,
  int8: 21,
  bfloat16: 22,
  complex64: 23,
  complex128: 24,
  float8e4m3fn: 32,
  float8e5m2: 33,
  uint16: 36,
  uint32: 37,
  uint64: 38,
};

const BY_CODE = new Map(DTYPE_NAMES.map((dtype) => [PADDLE_CODES[dtype], dtype]));

export const paddleHas = (dtype: DType): boolean => dtype in PADDLE_CODES;

export function paddleCodeOf(dtype: DType): number {
  const code = PADDLE_CODES[dtype];
  if (code !== undefined) return code;
  throw fieldError('UNSUPPORTED', 'dtype', dtype, 'Paddle has no code for it');
}

export function dtypeOfPaddleCode(code: number, errorCode: ErrorCode): DType {
  const dtype = BY_CODE.get(code);
  if (dtype !== undefined) return dtype;
  throw fieldError(errorCode, 'data_type', code, "Paddle's element types are 0-6, 19-24, 32, 33 and 36-38");
}

/** Paddle writes any dtype to the wire, but its readers raise an error for all except these. */
const READABLE: readonly DType[] = ['float32', 'float64', 'int32', 'int64', 'bool'];

export function checkPaddleReads(dtype: DType): void {
  if (READABLE.includes(dtype)) return;
  // The advice below is no help for a dtype that has no code.
  paddleCodeOf(dtype);
  const rule = `a real Paddle reader takes only ${anyOf(READABLE)}; set anyDtype to send it all the same`;
  throw fieldError('UNSUPPORTED', 'dtype', dtype, rule, READABLE);
}
