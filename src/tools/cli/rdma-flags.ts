// RDMA, for every command that makes or takes a connection.
import { RDMA_MODES, type RdmaOptions } from '../../transport/rdma-options.js';
import type { Values } from './command.js';
import { choiceFlag, countFlag, textFlag } from './flags.js';

export const rdmaFlags = {
  rdma: choiceFlag(
    'MODE',
    RDMA_MODES,
    '"prefer" falls back to TCP and "require" does not; any other --rdma option implies prefer',
  ),
  'rdma-device': textFlag(
    'NAME',
    'the card, as "tensorwire devices" lists it (default the first active one)',
  ),
  'rdma-port': countFlag("the card's port (default its first active one)", 1, 255),
  'rdma-gid': countFlag("the port's GID index (default the highest)", 0, 255),
};

export function rdmaFrom(values: Values<typeof rdmaFlags>): RdmaOptions | undefined {
  const { rdma: mode, 'rdma-device': device, 'rdma-port': port, 'rdma-gid': gidIndex } = values;
  return (mode ?? device ?? port ?? gidIndex) === undefined ? undefined : { mode, device, port, gidIndex };
}
