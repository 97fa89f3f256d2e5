import { serverWithModels } from '../../inference/models.js';

console.log(`listening on ${(await serverWithModels().listen()).address}`);
