// The model store: its server beside a model of it, its client against a server that lies, and what it saves.
import { liarRoutes } from '../support/store/liar.js';
import { savedRecord } from '../support/store/saved.js';
import { runScript, scripts } from '../support/store/script.js';

export const words = ['float32', 'uint8', 'NOT_FOUND', 'limit', 'null', '.tensor', '[]', '1e99', '\\ud800'];

export const routes = {
  script: { live: true, seeds: scripts, check: runScript },
  savedRecord,
  ...liarRoutes,
};
