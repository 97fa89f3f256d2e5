import { surveyGpus } from '../../core/device/device.js';
import { printable } from '../../core/text.js';
import { surveyRdma, type RdmaPort } from '../../transport/rdma/devices.js';
import { socketBackend } from '../../transport/sockets.js';
import { columns, command } from './command.js';
import { switchFlag } from './flags.js';
import { print, sizeText } from './output.js';

function rowsOf({ device, port, active, linkLayer, gids }: RdmaPort): (readonly [string, string])[] {
  return [
    [printable(device), `port ${port}, ${linkLayer}, ${active ? 'active' : 'not active'}`],
    ...gids.map(({ index, address }) => ['', `GID ${index}: ${address}`] as const),
  ];
}

function socketsText(): string {
  const { name, reason } = socketBackend();
  return `sockets: ${reason === undefined ? name : `${name}, which copies: ${printable(reason)}`}`;
}

export const devices = command({
  name: 'devices',
  summary: 'List the GPUs and the RDMA cards, and say whether sockets use the addon',
  operands: [],
  flags: {
    json: switchFlag('print an array of { device, name, uuid, totalMemory }'),
    rdma: switchFlag('list only RDMA ports; with --json, as { device, port, active, linkLayer, gids }'),
  },
  notes: 'If it finds no device, it says why and still exits with 0.',
  examples: [['List the GPUs as JSON.', 'devices --json']],
  run(_, { json, rdma }) {
    if (json) {
      print(JSON.stringify(rdma ? surveyRdma().ports : surveyGpus().gpus));
      return;
    }
    if (!rdma) {
      const { gpus, reason } = surveyGpus();
      const rows = gpus.map(
        (gpu) => [gpu.device, `${printable(gpu.name)}, ${sizeText(gpu.totalMemory)}, ${gpu.uuid}`] as const,
      );
      print(gpus.length === 0 ? `no GPU: ${printable(reason)}` : columns(rows));
    }
    const { ports, reason } = surveyRdma();
    print(ports.length === 0 ? `no RDMA: ${printable(reason)}` : columns(ports.flatMap(rowsOf)));
    if (!rdma) print(socketsText());
  },
});
