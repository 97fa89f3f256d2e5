// Where the two ends of a workload run. Each network is made of namespaces of our own, so that every contender gets the
// same kernel settings, and no peer's listener can be reached from outside.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { release } from 'node:os';

const SETTINGS = ['congestion_control', 'wmem', 'rmem'].map((name) => `net.ipv4.tcp_${name}`);

/** `enter` is what to put before a command to run it at that end. */
const HOST_END = { enter: [], host: '127.0.0.1', device: 'lo' };

const runAt = ({ enter }, command) =>
  String(execFileSync('env', [...enter, ...command.split(' ')], { stdio: 'pipe' })).trim();

/** It lasts as long as this process. Only within one user namespace can two be joined. */
async function newEnd(congestion, sibling) {
  const unshare = sibling ? [...sibling.enter, 'unshare', '--net'] : ['unshare', '--map-root-user', '--net'];
  const holder = spawn('env', [...unshare, 'sh', '-c', 'echo && cat'], { stdio: ['pipe', 'pipe', 'ignore'] });
  await Promise.race([once(holder.stdout, 'data'), once(holder, 'close')]);
  if (holder.exitCode !== null)
    throw new Error('this system does not let `unshare` make a network namespace');
  for (const handle of [holder, holder.stdin, holder.stdout]) handle.unref();
  const enter = ['nsenter', `--target=${holder.pid}`, '--user', '--net', '--preserve-credentials'];
  const end = { ...HOST_END, enter, pid: holder.pid };
  runAt(end, 'ip link set lo up');
  if (congestion) runAt(end, `sysctl ${SETTINGS[0]}=${congestion}`);
  return end;
}

async function loopback(congestion) {
  const end = await newEnd(congestion);
  return [end, end];
}

async function veth(congestion, delay) {
  const near = await newEnd(congestion);
  const far = await newEnd(congestion, near);
  runAt(near, `ip link add name veth0 type veth peer name veth0 netns ${far.pid}`);
  return [near, far].map((end, index) => {
    const host = `10.0.0.${index + 1}`;
    runAt(end, `ip address add ${host}/24 dev veth0`);
    runAt(end, 'ip link set veth0 up');
    if (delay) runAt(end, `tc qdisc add dev veth0 root netem delay ${delay} limit 100000`);
    return { ...end, host, device: 'veth0' };
  });
}

const NETWORKS = {
  host: () => [HOST_END, HOST_END],
  loopback,
  veth,
  delayed: (congestion) => veth(congestion, '500us'),
};
const made = new Map();

/** Gives `{ client, server, settings }`, or `{ missing }` with the reason. The congestion control is the system's unless given. */
export async function network(name, congestion) {
  try {
    if (!made.has(name)) made.set(name, NETWORKS[name](congestion));
    const [client, server] = await made.get(name);
    const values = runAt(client, `sysctl ${SETTINGS.join(' ')}`).replaceAll('net.ipv4.', '');
    const mtu = /mtu \d+/.exec(runAt(client, `ip link show ${client.device}`));
    const settings = `Linux ${release()}, ${mtu}, ${values.replaceAll('\t', ' ').replaceAll('\n', ', ')}`;
    return { client, server, settings };
  } catch (error) {
    return { missing: error.message.trim().split('\n').at(-1) };
  }
}

/** For what is set up on this host's own network, such as an RDMA card or Triton. */
export const HOST = { client: HOST_END, server: HOST_END };
