// A field that is absent reads as its declared default, and must yet stay absent when its message is sent on. So it is
// an accessor, which an assignment replaces with an ordinary property.
import { inspect } from 'node:util';
import { asBuffer } from '../core/buffer/bytes.js';

/** By getter, whether a message's field is as it was received. */
const untouchedTests = new WeakMap<object, (message: object) => boolean>();

/** The property for each message that lacks the field. */
export function absentProperty(name: string, value: unknown): PropertyDescriptor {
  // Each message has its own bytes, since its receiver may change them or transfer them.
  const copies = new WeakMap<object, Uint8Array>();
  function get(this: object): unknown {
    if (!(value instanceof Uint8Array)) return value;
    if (!copies.has(this)) copies.set(this, value.slice());
    return copies.get(this);
  }
  function set(this: object, given: unknown): void {
    Object.defineProperty(this, name, { value: given, writable: true, enumerable: true, configurable: true });
  }
  untouchedTests.set(get, (message) => {
    const copy = copies.get(message);
    return (
      !copy || (copy.length === (value as Uint8Array).length && asBuffer(value as Uint8Array).equals(copy))
    );
  });
  return { get, set, enumerable: true, configurable: true };
}

/** Whether the message only reads as having the field. */
export function isAbsent(message: object, name: string): boolean {
  const { get } = (Object.getOwnPropertyDescriptor(message, name) ?? {}) as { get?: object };
  return get !== undefined && (untouchedTests.get(get)?.(message) ?? false);
}

/** A copy that encodes as the message does, which one made by `...` would not. */
export function presentFields(message: object): object {
  const keys = [
    ...Object.keys(message).filter((name) => !isAbsent(message, name)),
    ...Object.getOwnPropertySymbols(message),
  ];
  return Object.fromEntries(keys.map((key) => [key, Reflect.get(message, key)]));
}

const AS_VALUES: PropertyDescriptor = {
  value(this: object): object {
    return { ...this };
  },
};

/** Has `console.log` print the defaults in place of `[Getter/Setter]`. */
export function printAsValues(message: object): void {
  Object.defineProperty(message, inspect.custom, AS_VALUES);
}
