// The expected values are what protoc 3.21 puts in the descriptor.
import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { Tensor } from 'tensorwire';
import { failure, hex, kept, test, unhex } from '../support/harness.js';
import { typeIn } from '../support/schemas.js';

const EMPTY = new Uint8Array(0);
const bytes = (text) => new Uint8Array(unhex(text));
const withDefault = (type, literal) =>
  typeIn(`syntax = "proto2"; enum E { A = 1; B = 2; inf = 3; }
    message M { optional ${type} a = 1 [deprecated = true, default = ${literal}, json_name = "b"]; }`);

test('a default has the value that protoc gives it', () => {
  const cases = [
    ['int64', '9007199254740993', 9007199254740993n],
    ['uint64', '18446744073709551557', 18446744073709551557n],
    ['sfixed64', '-0x8000000000000000', -(2n ** 63n)],
    ['fixed64', '01777777777777777777777', 2n ** 64n - 1n],
    ['sint64', '- 9007199254740993', -9007199254740993n],
    ['int32', '010', 8],
    ['float', '0.1', Math.fround(0.1)],
    ['float', '-inf', -Infinity],
    ['double', 'nan', NaN],
    ['double', '-0', -0],
    ['double', '1e-7', 1e-7],
    ['bool', 'false', false],
    ['E', 'inf', 'inf'],
    ['string', `"a,]" /* and */ '//b'`, 'a,]//b'],
    ['string', String.raw`"\303\251é\u00e9\U0001F600\?\a"`, 'ééé😀?\x07'],
    ['bytes', String.raw`"\211PNG\xff\0"`, bytes('89504e47ff00')],
    ['bytes', '"none"', bytes('6e6f6e65')],
    ['bytes', String.raw`"\18\xfff\\né"`, bytes('0138 ff66 5c6e c3a9')],
    ['bytes', '""', EMPTY],
  ];
  for (const [type, literal, a] of cases) {
    const M = withDefault(type, literal);
    assert.deepEqual(M.decode(EMPTY), { a }, literal);
    assert.equal(hex(M.encode(M.decode(EMPTY))), '', literal);
  }
});

test('a default that protoc refuses is refused by its field', () => {
  const cases = [
    ['int32', '2147483648'],
    ['uint64', '-1'],
    ['int64', '1.0'],
    ['bool', '1'],
    ['E', 'C'],
    ['string', 'word'],
    ['bytes', String.raw`"\q"`],
  ];
  for (const [type, value] of cases)
    assert.throws(
      () => withDefault(type, value),
      failure('BAD_FILE', /m.proto: the default of M.a/, { value }),
    );
});

const JOB = `syntax = "proto2"; import "tensorwire.proto";
  message M {
    optional string name = 1;
    optional int32 max_tries = 2 [default = 3];
    optional bytes magic = 3 [default = "ab"];
    repeated M steps = 4;
    map<string, M> named = 5;
    oneof pick { int32 one = 6 [default = 1]; }
    repeated tensorwire.TensorInfo tensors = 7;
    extensions 100;
  }
  extend M { optional bool urgent = 100 [default = true]; }`;

test('an absent field reads as its default and stays absent, at any depth and in every content type', () => {
  const M = typeIn(JOB);
  const wire = '0a0161 2200 22021003 2a050a016b1200'.replaceAll(' ', '');
  const job = M.decode(unhex(wire));
  assert.deepEqual(
    [job.maxTries, job.steps[0].maxTries, job.named.get('k').maxTries, job['.urgent'], job.one],
    [3, 3, 3, true, undefined],
  );
  assert.match(inspect(job), /maxTries: 3,\s+magic: Uint8Array\(2\) \[ 97, 98 \]/);
  for (const contentType of ['protobuf', 'json', 'proto-json'])
    assert.equal(hex(M.encode(M.decode(M.encode(job, contentType), contentType))), wire);
  assert.deepEqual(M.toJson(job), { name: 'a', steps: [{}, { maxTries: 3 }], named: { k: {} } });
  assert.equal(hex(M.encode(M.parse('{"name": "a"}'))), '0a0161');
  const edition = typeIn('edition = "2023"; message M { int32 a = 1 [default = 4]; }');
  assert.deepEqual([edition.decode(EMPTY).a, hex(edition.encode(edition.decode(EMPTY)))], [4, '']);
});

test('an absent field is sent once it is set, even to its default', () => {
  const M = typeIn(JOB);
  const changed = (change) => {
    const job = M.decode(EMPTY);
    change(job);
    return hex(M.encode(job));
  };
  assert.equal(
    changed((job) => (job.maxTries = 3)),
    '1003',
  );
  assert.equal(
    changed((job) => (job.max_tries = 4)),
    '1004',
  );
  assert.equal(
    changed((job) => job.magic.fill(7)),
    '1a020707',
  );
  assert.equal(
    changed((job) => job.magic.length),
    '',
  );
  assert.deepEqual(M.decode(EMPTY).magic, bytes('6162'));
});

test('fields that the schema lacks are sent on with their message, and with no other type', () => {
  const M = typeIn(JOB);
  const job = M.decode(unhex('7801 0a0161 8201 02ff00 8b01 0805 8c01 22027802'));
  assert.deepEqual(job, M.decode(unhex('0a0161 2200')));
  assert.deepEqual(M.toJson(job), { name: 'a', steps: [{}] });
  job.name = 'b';
  assert.equal(hex(M.encode(job)), hex(unhex('0a0162 22027802 7801 8201 02ff00 8b01 0805 8c01')));
  const Other = typeIn('syntax = "proto3"; message M { string name = 1; }');
  assert.equal(hex(M.encode(Other.decode(unhex('0a0161 1009')))), '0a0161');
});

test('filling in the tensors keeps what was absent and what was unknown', () => {
  const M = typeIn(JOB);
  const options = { tensors: { x: Tensor.wrap(Uint8Array.of(1)) } };
  const [plain, received] = [{}, M.decode(unhex('7801'))].map((job) => M.pack(job, options));
  for (const { attachment } of [plain, received]) kept(attachment);
  assert.equal(hex(received.message), `${hex(plain.message)}7801`);
});

test.run();
