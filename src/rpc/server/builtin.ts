// The services that every server has, unless its program adds one of the same name. Each is loaded at its first call.
import { HEALTH_SERVICE, healthRoutes } from './health.js';
import { REFLECTION_SERVICES, reflectionRoutes } from './reflection.js';
import type { ServerState } from './server-state.js';
import type { Route } from './services.js';

export function builtinRoutes(service: string, server: ServerState): readonly Route[] | undefined {
  if (service === HEALTH_SERVICE) return healthRoutes(server);
  return server.settings.reflection && REFLECTION_SERVICES.includes(service)
    ? reflectionRoutes(service, server)
    : undefined;
}
