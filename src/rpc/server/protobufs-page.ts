// brpc's page `/protobufs`, which lists the messages, enums and services of a server's schemas, and prints each.
import { show } from '../../core/text.js';
import type { PageText } from '../../protocol/server.js';
import { Catalog } from '../../schema/descriptors/catalog.js';
import type { ServerState } from './server-state.js';

/** By a server's list of methods. Unlike reflection's, these leave out the built-in services, as brpc does. */
const catalogs = new WeakMap<object, Catalog>();

export function protobufs({ settings, services: { named } }: ServerState, name: string): PageText {
  if (!settings.reflection) return { status: 404, text: 'This server does not describe its services.\n' };
  const catalog = catalogs.get(named) ?? new Catalog(named);
  catalogs.set(named, catalog);
  if (name === '') return { text: catalog.printable.map((each) => `${each}\n`).join('') };
  const text = catalog.textOf(name);
  return text === undefined
    ? { status: 404, text: `There is no message, enum or service ${show(name)}.\n` }
    : { text };
}
