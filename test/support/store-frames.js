// The frames of the model store's service, built with protobufjs.
import { join } from 'node:path';
import protobuf from 'protobufjs';
import { root } from '../../scripts/tools.js';
import { frame } from './oracle.js';

const SERVICE = 'tensorwire.TensorStore';

export const { methods: STORE_METHODS } = new protobuf.Root()
  .loadSync(join(root, 'proto/tensorwire_store.proto'))
  .resolveAll()
  .lookupService(SERVICE);

const encoded = (Type, message) => Type.encode(Type.fromObject(message)).finish();

export const storeCall = (method, message, attachment) =>
  frame(
    { request: { service_name: SERVICE, method_name: method }, correlation_id: 1 },
    encoded(STORE_METHODS[method].resolvedRequestType, message),
    attachment,
  );

export const storeReply = (method, message, attachment) =>
  frame({ correlation_id: 1 }, encoded(STORE_METHODS[method].resolvedResponseType, message), attachment);
