import { test } from '../support/harness.js';
import { runSuite } from './suite/index.js';

runSuite(() => [{}, {}], test, 'http:proto');
