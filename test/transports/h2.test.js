import { test } from '../support/harness.js';
import { runSuite } from './suite/index.js';

runSuite(() => [{}, {}], test, 'h2');
