// Usage: npm run api. Rewrites the record of the public API.
import { writeFileSync } from 'node:fs';
import { describeApi, RECORD } from './api-record.js';

writeFileSync(RECORD, describeApi().text);
