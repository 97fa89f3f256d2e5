import { checkChoice, checkInteger, checkText, invalid } from '../core/checks.js';

/** The values that `RdmaMode` can have. */
export const RDMA_MODES = ['prefer', 'require'] as const;
/** What happens where RDMA is unavailable: `prefer` falls back to TCP, and `require` fails and says why. */
export type RdmaMode = (typeof RDMA_MODES)[number];

/** Chooses the RDMA device, and what happens if it cannot be used. */
export interface RdmaOptions {
  /** Whether to fall back to TCP (`prefer`) or to fail (`require`) without RDMA. The default is `prefer`. */
  readonly mode?: RdmaMode | undefined;
  /** The device's name, such as `mlx5_0`, from `tensorwire devices`. The default is the first with an active port. */
  readonly device?: string | undefined;
  /** The number of the device's port. The default is its first active one. */
  readonly port?: number | undefined;
  /** The index of the port's address (GID) to use. The default is the highest, as in brpc. */
  readonly gidIndex?: number | undefined;
}

export interface RdmaSettings extends RdmaOptions {
  readonly mode: RdmaMode;
}

const KEYS = ['mode', 'device', 'port', 'gidIndex'];

export function checkRdma(option: RdmaMode | RdmaOptions | false | undefined): RdmaSettings | undefined {
  const given: unknown = option;
  if (option === undefined || option === false) return undefined;
  if (typeof option !== 'object' || given === null) return { mode: checkChoice('rdma', option, RDMA_MODES) };
  // A misspelt key would pick another card, or quietly allow TCP.
  for (const key of Object.keys(option)) checkChoice('a key of rdma', key, KEYS);
  const { mode = 'prefer', device, port, gidIndex } = option;
  return {
    mode: checkChoice('rdma.mode', mode, RDMA_MODES),
    device: device === undefined ? undefined : checkText('rdma.device', device),
    port: port === undefined ? undefined : checkInteger('rdma.port', port, 1, 255),
    gidIndex: gidIndex === undefined ? undefined : checkInteger('rdma.gidIndex', gidIndex, 0, 255),
  };
}

/** For a connection that RDMA cannot carry, because of `obstacle`. */
export function forgoRdma(rdma: RdmaSettings | undefined, obstacle: string): void {
  if (rdma?.mode === 'require') throw invalid('rdma', rdma.mode, `it cannot be used with ${obstacle}`);
}
