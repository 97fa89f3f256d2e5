// A browser has no `process`.
const versions = (globalThis as { process?: NodeJS.Process }).process?.versions ?? {};

/** The runtime, if it is one of those that imitate Node. */
export const OTHER_RUNTIME = (['Bun', 'Deno'] as const).find((name) => name.toLowerCase() in versions);
