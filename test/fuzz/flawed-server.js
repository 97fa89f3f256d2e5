// Usage: flawed-server.js FLAW. A variable store with one flaw, on the port in PORT.
import { Server } from 'tensorwire/rpc';
import { decodeVariable } from 'tensorwire/paddle';

const FLAWS = {
  crash() {
    console.error('Error: \x1b[2Jout of bounds\n    at somewhere');
    process.exit(3);
  },
  signal: () => process.kill(process.pid, 'SIGKILL'),
  freeze: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
  forget: () => new Promise(() => {}),
  accept() {},
};

const server = new Server().setCatchAll(async ({ message, attachment }) => {
  try {
    decodeVariable(message, attachment);
  } catch (error) {
    if (!error.field?.startsWith('dims')) throw error;
    await FLAWS[process.argv[2]]();
  }
  return { message: new Uint8Array(0) };
});
await server.listen({ port: Number(process.env.PORT) });
