import { ourTriton } from './models.js';

console.log(`listening on ${(await ourTriton().listen()).address}`);
