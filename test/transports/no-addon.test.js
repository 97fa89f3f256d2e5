// test/run.js runs this under --no-addons.
import assert from 'node:assert/strict';
import { socketBackend } from 'tensorwire/rpc';
import { runSuite } from './suite/index.js';

assert.equal(socketBackend().name, 'node:net');
runSuite(() => [{}, {}]);
