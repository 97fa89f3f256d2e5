// Variables that Paddle's reader would take, or overrun on. Each is [message, attachment, text, details, code].
import { unhex } from './harness.js';
import { record, variable } from './oracle.js';

const two = Float32Array.of(1, 2);
const values = record(8, two);
const ids = (...rows) => record(9, BigInt64Array.from(rows, BigInt));
const join = (...parts) => Buffer.concat(parts);
const dense = (fields) => variable({ varname: 'w', data_type: 5, dims: [2], ...fields });
const sparse = (fields) => dense({ type: 1, slr_height: 10, ...fields });
const lod = (...levels) =>
  dense({ lod_level: levels.length, lod: levels.map((offsets) => ({ lod_data: offsets })) });
const large = record(8, new Float32Array(50_000));

export const BAD_VARIABLES = {
  'an unknown kind': [dense({ type: 3 }), values, /type is 3/],
  'a dtype that is no element type': [dense({ data_type: 7 }), values, /data_type is 7/],
  'a negative dtype': [dense({ data_type: -1 }), values, /data_type is -1/],
  'a negative dimension': [dense({ dims: [-1, -2] }), values, /dims\[0\] is -1/, { value: -1, limit: 0 }],
  'dims that wrap to the right size': [
    dense({ dims: [2 ** 32, 2 ** 32] }),
    record(8, new Uint8Array(0)),
    /overflows/,
  ],
  'a dimension that narrows to the right size': [
    dense({ dims: [2 ** 32 + 2] }),
    values,
    /takes 17179869192 bytes/,
  ],
  'a dimension past 2^53': [
    dense({ dims: [2n ** 62n] }),
    values,
    /dims is 4611686018427387904/,
    {},
    'LIMIT_EXCEEDED',
  ],
  'a rank of 65': [
    dense({ dims: Array(65).fill(1) }),
    values,
    /dims.length is 65/,
    { limit: 64 },
    'LIMIT_EXCEEDED',
  ],
  'a long record': [
    dense(),
    record(8, new Float32Array(3)),
    /length is 12; float32 \[2\] takes 8/,
    { value: 12, limit: 8 },
  ],
  'a short record': [dense(), record(8, new Float32Array(1)), /length is 4/],
  'a negative record length': [dense(), record(8, two, -8), /length is -8/],
  'a record length of 2^63 - 1': [dense(), record(8, two, 2n ** 63n - 1n), /9223372036854775807/],
  'a terabyte that is not there': [
    dense({ dims: [2 ** 38] }),
    record(8, two, 2 ** 40),
    /only 8 bytes/,
    { value: 2 ** 40, limit: 8 },
  ],
  'a cut record': [dense(), values.subarray(0, -1), /only 7 bytes/],
  'a cut record header': [dense(), values.subarray(0, 11), /header's length is 12; only 11/],
  'no record': [dense(), Buffer.alloc(0), /record 8 \(the values\) is missing/],
  'an unknown record': [dense(), record(7, two), /tag is 7/],
  'row ids on a dense tensor': [dense(), join(ids(0, 1), values), /tag is 9/],
  'a repeated dense record': [dense(), join(values, values), /attachment is 20; no bytes may follow/],
  'a trailing byte after pooled memory': [
    dense({ dims: [50_000] }),
    join(large, unhex('00')),
    /attachment is 1;/,
  ],
  'no name': [dense({ varname: '' }), values, /varname is ""/],
  'a name that is not UTF-8': [unhex('0a01ff 1805 220102'), values, /not UTF-8/, {}, 'BAD_MESSAGE'],
  'a name of 5000 bytes': [
    dense({ varname: 'n'.repeat(5000) }),
    values,
    /varname is 5000/,
    {},
    'LIMIT_EXCEEDED',
  ],
  'a cut message': [dense().subarray(0, -1), values, /VariableMessage field 4/, {}, 'BAD_MESSAGE'],
  'elements in the message': [dense({ serialized: Buffer.alloc(8) }), values, /serialized is 8/],
  'more LoD levels than it has': [
    dense({ lod_level: 2, lod: [{ lod_data: [0, 2] }] }),
    values,
    /lod_level is 2/,
    { limit: 1 },
  ],
  'a LoD that lod_level drops': [dense({ lod: [{ lod_data: [0, 2] }] }), values, /lod_level is 0/],
  'a negative LoD offset': [lod([-1, 2]), values, /lod\[0\]\[0\] is -1/],
  'a decreasing LoD': [lod([0, 2], [0, 2, 1]), values, /lod\[1\]\[2\] is 1/],
  '65 LoD levels': [lod(...Array(65).fill([0])), values, /levels is 65/, {}, 'LIMIT_EXCEEDED'],
  'no row ids': [sparse(), values, /record 9 \(the row ids\) is missing/],
  'only row ids': [sparse(), ids(0, 1), /record 8 \(the values\) is missing/],
  'repeated values': [sparse(), join(values, values), /tag is 8; that record has come already/],
  'repeated row ids': [
    sparse(),
    join(ids(0, 1), ids(0, 1), values),
    /tag is 9; that record has come already/,
  ],
  'too few row ids': [sparse(), join(values, ids(0)), /length is 8; the ids of 2 rows take 16/],
  'a billion row ids that are not there': [sparse({ dims: [1e9, 0] }), record(9, two, 8e9), /only 8 bytes/],
  'a row at the height': [
    sparse({ dims: [1, 50_000] }),
    join(large, ids(10)),
    /rows\[0\] is 10/,
    { value: 10n, limit: 10n },
  ],
  'a negative row': [sparse(), join(values, ids(0, -1)), /rows\[1\] is -1/],
  'a negative height': [sparse({ slr_height: -1 }), join(values, ids(0, 1)), /slr_height is -1/],
  'scalar selected rows': [
    sparse({ dims: [] }),
    join(record(8, new Float32Array(1)), ids()),
    /cannot be a scalar/,
  ],
  'selected rows with a LoD': [
    sparse({ lod_level: 1, lod: [{ lod_data: [0, 2] }] }),
    join(values, ids(0, 1)),
    /cannot have a LoD/,
  ],
  'a cut NCCL id': [
    variable({ varname: 'w', type: 2 }),
    record(8, two, 128),
    /length is 128; 8 bytes remain/,
  ],
  'an NCCL id under the wrong tag': [variable({ varname: 'w', type: 2 }), ids(1), /tag is 9/],
};

export const IRREGULAR_LODS = [
  [lod([0, 1]), /lod\[0\]\[1\] is 1; a strict LoD ends at 2, the number of rows/],
  [lod([0, 3]), /lod\[0\]\[1\] is 3/],
  [lod([0, 1], [0, 1, 2]), /ends at 2, the number of sequences/],
  [lod([]), /starts at 0/],
].map(([message, text]) => [message, values, text]);
