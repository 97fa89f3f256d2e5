// Stands in for node:timers/promises.
export const setImmediate = (): Promise<void> => new Promise((resolve) => setTimeout(resolve));
