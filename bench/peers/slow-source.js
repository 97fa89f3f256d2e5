import { setTimeout as sleep } from 'node:timers/promises';

export default async function* items() {
  for (let item = 0; ; item++) yield await sleep(10, item);
}
