import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { fixture, test } from '../support/harness.js';
import { dialogue, LINES, noteCall, noteReply, notesIn, TURNS } from '../support/notes.js';
import { ipPacket, LINKS } from '../support/packets.js';
import { COPIED, DEBUGGED, FOLLOWED } from '../support/pastes.js';
import { TUNNELS } from '../support/tunnels.js';

async function assertLines(text, expected = LINES) {
  const { lines, faults, notes } = await notesIn(text);
  assert.deepEqual([lines, faults], [expected, []], String(text));
  return notes;
}

/** As an editor, a chat or Windows leaves it. */
const SPOILINGS = [
  (text) => text,
  (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`,
  (text) => `This is what the trainer sent:\n\n\`\`\`\n${text}\`\`\`\n`,
  (text) => text.replace(/^/gm, '> ').replaceAll('\t', '    '),
  (text) => text.replace(/^/gm, '    ').trim(),
  (text) => (text.includes('\\') ? text : text.replaceAll(' ', '\xa0')),
];

test('a followed stream, its C arrays, one packet and a dump of gdb give their frames', async () => {
  const both = [
    'request 1 first question',
    'response 1 first answer',
    'request 2 the second question',
    'response 2 second answer',
  ];
  await assertLines(fixture('captures/cases/follow.txt'), both);
  await assertLines(fixture('captures/cases/arrays.txt'), both);
  await assertLines(fixture('captures/cases/packet.txt'), ['request 7 inside one packet']);
  await assertLines(fixture('captures/cases/gdb.txt'), ['request 9 sixty-four bytes seen in gdb']);
});

test('each form of a followed stream keeps its directions apart, even where they take turns inside a frame', async () => {
  const [call, reply] = [noteCall(2), noteReply(1)];
  const turns = [
    [false, Buffer.concat([noteCall(1), call.subarray(0, 20)])],
    [true, reply.subarray(0, 16)],
    [false, call.subarray(20, 30)],
    [true, reply.subarray(16)],
    [false, call.subarray(30)],
    [true, noteReply(2)],
  ];
  for (const form of Object.values(FOLLOWED)) {
    for (const spoil of SPOILINGS) await assertLines(spoil(form(turns)));
    await assertLines(form(TURNS) + form(TURNS), [...LINES, ...LINES]);
  }
  await assertLines(TURNS.map(([, bytes]) => bytes.toString('hex')).join('\n'));
});

test('a followed stream may be copied from its middle, and may say that bytes are missing', async () => {
  const tail = FOLLOWED['Hex Dump'](TURNS).split('\n').slice(1).join('\n');
  const found = await notesIn(tail);
  assert.deepEqual(found.lines.sort(), ['request 2 call 2', 'response 1 undefined', 'response 2 reply 2']);
  assert.match(found.faults.join(), /the 28 bytes from byte 0 were skipped/);
  const missing = Buffer.from('[10 bytes missing in capture file]\0');
  const cut = [noteCall(1).subarray(0, 20), missing, noteCall(1).subarray(30), noteCall(2)].map((bytes) => [
    false,
    bytes,
  ]);
  for (const form of Object.values(FOLLOWED)) {
    const { lines, faults } = await notesIn(form(cut));
    assert.deepEqual(lines, ['request 2 call 2']);
    assert.match(faults.join(), /the 10 bytes from byte 20 are missing .* the frame of 44 bytes at byte 0/);
  }
  assert.match((await notesIn('Follow: tcp,ascii\n44\nPRPC....')).faults.join(), /loses bytes; use hex/);
});

test('what tshark and tcpdump print in place of bytes is named, with what to run instead', async () => {
  const syn = '08:40:25.391689 IP localhost.47236 > localhost.8000: Flags [S], seq 3707126827, length 0\n';
  const ascii = `${syn}E..<._@.@..Z...........@..D+.........0.........\n`;
  for (const [text, message] of [
    [
      '[\n  {\n    "_index": "packets-2026-12-25",\n    "data": "50:52:50:43"\n',
      /-T json.*tshark -r FILE -x/,
    ],
    ['{"index":{"_index":"packets-2026-12-25","_type":"doc"}}\n', /-T json.*"ek"/],
    ['<?xml version="1.0" encoding="utf-8"?>\n<pdml version="0" creator="wireshark">\n', /-T pdml/],
    ['    1   0.000000    127.0.0.1 → 127.0.0.1    TCP 74 47236 → 8000 [SYN] Seq=0\n', /tshark's summary/],
    [syn, /tcpdump's summary.*tcpdump -w FILE/],
    [`${syn}E..<._@.@..Z\n...\n`, /"tcpdump -A"/],
    [ascii, /"tcpdump -A".*dots.*tcpdump -w FILE/],
    [`${ascii}POST /Notes/Echo HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n"."`, /"tcpdump -A"/],
  ]) {
    for (const spoil of SPOILINGS.slice(0, 5)) {
      const { lines, faults } = await notesIn(spoil(text));
      assert.deepEqual([lines, faults.length], [[], 1], text);
      assert.match(faults[0], message);
    }
  }
  await assertLines(`${syn}${noteCall(1).toString('hex')}\n`, [LINES[0]]);
});

test('each form of a copy gives a payload, one packet or several, with any link', async () => {
  const ips = dialogue(TURNS, { size: 30 }).map((segment) => ipPacket(segment));
  const links = [...Object.values(LINKS).map(([, wrap]) => wrap), (ip) => TUNNELS.Geneve(ip, 1)];
  for (const form of Object.values(COPIED)) {
    for (const spoil of SPOILINGS) await assertLines(spoil(form(noteCall(1))), [LINES[0]]);
    for (const wrap of links) {
      await assertLines(form(wrap(ipPacket({ seq: 5, data: noteCall(1) }, 6))), [LINES[0]]);
      await assertLines(ips.map((ip) => form(wrap(ip))).join('\n'));
    }
  }
  const folded = LINKS.ethernet[1](ipPacket({ seq: 5, data: noteCall(1) })).toString('hex');
  await assertLines(folded.replace(/.{60}/g, '$&\n'), [LINES[0]]);
});

test("a debugger's dump gives the frames in it, and says how much lay around them", async () => {
  const frames = Buffer.concat([noteCall(1), noteCall(2)]);
  const around = Buffer.concat([Buffer.alloc(8, 0xfe), noteCall(1), Buffer.alloc(20)]);
  for (const [name, form] of Object.entries(DEBUGGED)) {
    for (const spoil of SPOILINGS)
      assert.deepEqual(await assertLines(spoil(form(frames)), [LINES[0], LINES[2]]), [], name);
    assert.match(
      (await assertLines(form(around), [LINES[0]])).join(),
      /the 8 bytes from byte 0 .* the 20 bytes from byte 52/,
    );
    assert.match((await notesIn(form(frames.subarray(0, 64)))).faults.join(), /20 into a frame of 44 bytes/);
    assert.match(
      (await notesIn(form(frames).split('\n').toSpliced(2, 1).join('\n'))).faults.join(),
      /a line is missing/,
    );
  }
  const stopped = 'Breakpoint 1, main () at a.c:9\n9\t  char unused[] = {1, 2};\n1234\t}\n';
  await assertLines(stopped + DEBUGGED['gdb, giant words'](frames), [LINES[0], LINES[2]]);
  const printed = COPIED['C String'](around).replaceAll('\\022', '\\U00000012');
  await assertLines(`(lldb) p buf\n(unsigned char[72]) $0 = ${printed}`, [LINES[0]]);
  const paged = DEBUGGED['gdb, bytes'](frames)
    .split('\n')
    .toSpliced(3, 0, '--Type <RET> for more, q to quit, c to continue without paging--');
  await assertLines(paged.join('\n'), [LINES[0], LINES[2]]);
  assert.match(
    (await notesIn('$1 = {0x50 <repeats 9999999999 times>}')).faults.join(),
    /the limit is 268435456/,
  );
});

test('packets are read on after bytes that tshark derived, though they have no title', async () => {
  const dump = COPIED['Hex + ASCII Dump'];
  const packets = dialogue(TURNS, { size: 30 }).map((segment) => dump(LINKS.ethernet[1](ipPacket(segment))));
  for (const [at, packet] of packets.entries()) {
    const titled = `Frame (84 bytes):\n${packet}Reassembled TCP (44 bytes):\n${dump(noteCall(7))}`;
    await assertLines(packets.with(at, titled).join('\n'));
  }
});

test("a whole session of gdb gives the frames that it printed, with or without its commands' echo", async () => {
  const frame = Buffer.concat([noteCall(1, 'é'), Buffer.alloc(13)]);
  const folded = (words) => `$2 = {${words.join(', ').replace(/(.{60,}?,) /g, '$1 \n  ')}}`;
  const signed = [...new Int8Array(frame).subarray(0, -13), '0 <repeats 13 times>'];
  for (const output of [
    DEBUGGED['gdb, bytes'](frame).replace(/^\(gdb\).*\n/, ''),
    `$2 = ${COPIED['C String'](frame).replace(/"\s*\\?\n"/g, '')}`,
    folded([...frame].map((byte) => `0x${byte.toString(16)}`)),
    folded(signed),
  ]) {
    for (const prompt of ['(gdb) ', '(gdb) show it\n']) {
      const before = `GNU gdb 13.1\nBreakpoint 1, main () at a.c:9\n9\t  char b[] = {1, 2};\n${prompt}$1 = 97\n`;
      const after = `\n${prompt}Continuing.\n[Inferior 1 (process 24432) exited normally]\n(gdb) `;
      await assertLines(before + prompt + output + after, ['request 1 é']);
    }
  }
});

test('an array in decimal gives its frame, as Java, Go and Node print it', async () => {
  const frame = noteCall(1, 'é');
  for (const text of [
    `[${new Int8Array(frame).join(', ')}]`,
    `[${frame.join(' ')}]`,
    inspect(new Uint8Array(frame)),
  ])
    await assertLines(text, ['request 1 é']);
  assert.match(
    (await notesIn('[80, 82, 80, 67, 256]')).faults.join(),
    /line 1 of the hex: "256" is not a byte/,
  );
});

test.run();
