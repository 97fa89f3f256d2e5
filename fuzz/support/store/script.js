// Runs an input as a script of calls to a store, over several leases and connections, beside a model of it.
//
// The first byte chooses the store's settings. Each step then takes 16: its kind, its lease, its connection, and its choices.
import assert from 'node:assert/strict';
import { memoryStats } from 'tensorwire';
import { VariableServer } from 'tensorwire/paddle';
import { StoreServer } from 'tensorwire/store';
import { seeded } from '../../../test/support/random.js';
import { checkError } from '../checks.js';
import { inTime, released, SERVER_OPTIONS, SERVER_PATH } from '../live.js';
import { Connection } from './connection.js';
import { Pull, Versions } from './model.js';
import { STEPS } from './steps.js';

const STEP_BYTES = 16;
const MAX_STEPS = 64;
const KINDS = Object.keys(STEPS);
/** The first has room for any script, and the second for about two versions. */
const STORE_SIZES = [2 ** 24, 150_000];

class Run {
  #slots = [0, 1, 2].map((index) => ({ id: Buffer.alloc(16, index), users: new Set(), uses: 0 }));
  #peers = [{}, {}, {}];
  #control = new Connection();
  #server;
  #maxStoreBytes;
  #written = 0;

  constructor(server, { keep, maxStoreBytes }) {
    this.versions = new Versions(keep);
    this.#server = server;
    this.#maxStoreBytes = maxStoreBytes;
  }

  /** No two calls carry the same bytes. */
  freshBytes(length) {
    return Buffer.alloc(length, `${++this.#written};`);
  }

  /** A lease whose connection has closed ends when its room is wanted, so a call that changes nothing asks after it. */
  async leaseIn(slot, connection) {
    if (slot.lease && this.#mayHaveEnded(slot)) {
      const method = slot.lease instanceof Pull ? 'ListTensors' : 'Declare';
      const { refusal = '' } = await this.#control.call(method, { lease: slot.id });
      if (refusal.includes('no such push or pull')) slot.lease = undefined;
      slot.users.clear();
    }
    slot.users.add(connection);
    slot.uses++;
    return slot.lease;
  }

  async step([kindByte, slotByte = 0, peerByte = 0, ...choices]) {
    const kind = KINDS[kindByte % KINDS.length];
    const [slot, peer] = [this.#slots[slotByte % 3], this.#peers[peerByte % 3]];
    const connection = (peer.connection ??= new Connection());
    if (kind !== 'disconnect') await peer.finish?.();
    peer.finish = undefined;
    const pick = (options) => options[(choices.shift() ?? 0) % options.length];
    const call = (method, message, sound, data) => {
      const request = Buffer.isBuffer(message) ? message : { ...message, lease: slot.id };
      return this.#judge(method, message, connection.call(method, request, data), sound);
    };
    const lease = await this.leaseIn(slot, connection);
    await STEPS[kind]({ run: this, peer, slot, lease, pick, call });
    // By this reply, the server has seen the part of a frame, or the close.
    if (kind === 'writePart' || kind === 'disconnect') await this.#control.call('ListModels', {});
    this.#checkBudget();
  }

  /** Reads every version that is left, and then gives everything up. */
  async empty() {
    const [slot] = this.#slots;
    const call = (method, message) => this.#judge(method, message, this.#control.call(method, message), true);
    for (const { id } of this.#slots) await call('Release', { lease: id });
    for (const version of this.versions.all) {
      const leased = (method, message) => call(method, { ...message, lease: slot.id });
      await leased('BeginPull', { model: version.model, version: version.number });
      const lease = new Pull(version, [...version.tensors.values()]);
      await STEPS.read({ call: leased, lease, pick: ([first]) => first });
      await leased('Release');
      await call('Delete', { model: version.model, version: version.number });
    }
    assert.equal(this.#server.storedBytes, 0, 'an empty store still counts bytes');
  }

  close() {
    for (const { connection } of [...this.#peers, { connection: this.#control }]) connection?.close();
  }

  /** The reply, unless it is a refusal. */
  async #judge(method, request, replied, sound) {
    const reply = await replied;
    if (reply.refusal === undefined) {
      assert.ok(sound, `a ${method} that must be refused was accepted`);
      return reply;
    }
    const huge = Math.max(request.tensorCount, request.byteLength) > this.#maxStoreBytes;
    const full =
      reply.refusal.includes('the store is full') && (huge || this.#maxStoreBytes < STORE_SIZES[0]);
    assert.ok(!sound || full, `a sound ${method} was refused: ${reply.refusal}`);
    return undefined;
  }

  #mayHaveEnded({ users }) {
    return [...users].some(({ closed }) => closed);
  }

  #checkBudget() {
    const leases = this.#slots.filter((slot) => !slot.lease?.outcome && !this.#mayHaveEnded(slot));
    const held = new Set([
      ...this.versions.all.flatMap(({ tensors }) => [...tensors.values()]),
      ...leases.flatMap(({ lease }) => lease?.tensors ?? []),
    ]);
    const { storedBytes } = this.#server;
    assert.ok(storedBytes <= this.#maxStoreBytes, 'the store is over maxStoreBytes');
    assert.ok(storedBytes >= [...held].reduce((sum, { size }) => sum + size, 0), 'a tensor is not counted');
  }
}

export async function runScript(input) {
  const { liveBlocks } = memoryStats();
  const settings = { keep: 1 + (input[0] & 1), maxStoreBytes: STORE_SIZES[(input[0] >> 1) & 1] };
  const errors = [];
  const server = new StoreServer({ ...SERVER_OPTIONS, ...settings, onError: (error) => errors.push(error) });
  server.addService(new VariableServer({ store: server }));
  await server.listen({ address: `unix:${SERVER_PATH}` });
  const run = new Run(server, settings);
  try {
    for (let at = 1; at < Math.min(input.length, MAX_STEPS * STEP_BYTES); at += STEP_BYTES)
      await run.step(input.subarray(at, at + STEP_BYTES));
    await run.empty();
    run.close();
    await released(liveBlocks);
    assert.ok(memoryStats().liveBlocks <= liveBlocks, 'a block is still alive in an empty store');
  } finally {
    run.close();
    await inTime('stopping', server.close({ graceMs: 0 }));
  }
  errors.forEach(checkError);
}

/** What clients do. A mark after a step moves it to another connection. */
const HABITS = [
  'beginPush declare write write commit release',
  'beginPush declare declare write write write commit commit release',
  'beginPush declare write writePart disconnect write+ commit+ release+',
  'beginPush declare write writePart write+ commit+ watch release',
  'beginPush declare write writePart release+ sendVariable+ listModels',
  'beginPush declare write disconnect',
  'beginPull listTensors read read release',
  'beginPull sendVariable+ read delete+ sendVariable+ read disconnect read+ release+',
  'sendVariable getVariable watch listModels',
];

/** Three clients at once, each with a few habits. Later scripts depart from them more often. */
function crowds() {
  return Array.from({ length: 96 }, (_, index) => {
    const random = seeded(index + 1);
    const choice = () => (random.below(200) < index >> 1 ? random.below(8) : 0);
    const clients = [0, 1, 2].map((client) =>
      [0, 1]
        .flatMap(() => random.pick(HABITS).split(' '))
        .map((word) => [
          ...[KINDS.indexOf(word.replace('+', '')), client, client + Number(word.endsWith('+'))],
          ...Array.from({ length: STEP_BYTES - 3 }, choice),
        ]),
    );
    const bytes = [index];
    for (let busy; (busy = clients.filter((steps) => steps.length > 0)).length > 0;)
      bytes.push(
        ...random
          .pick(busy)
          .splice(0, 1 + random.below(4))
          .flat(),
      );
    return bytes;
  });
}

/** A push with each single departure in its second Write, which chance alone is slow to find. */
function badWrites() {
  const step = (kind, ...choices) =>
    Buffer.concat([Buffer.of(KINDS.indexOf(kind), 0, 0, ...choices)], STEP_BYTES);
  return Array.from({ length: 36 }, (_, index) => {
    const departure = step('write', ...Array(Math.floor(index / 6)).fill(0), 1 + (index % 6));
    const before = ['beginPush', 'declare', 'write'].map((kind) => step(kind));
    return Buffer.concat([Buffer.of(0), ...before, departure, step('write'), step('commit')]);
  });
}

export const scripts = () => [...crowds(), ...badWrites()];
