// One trace, from a client over gRPC to one server, and from there over baidu_std and HTTP to another.
import { context, propagation, SpanKind, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { traceClient, traceServer } from './interceptors.js';

const exporter = new InMemorySpanExporter();
trace.setGlobalTracerProvider(
  new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
);
context.setGlobalContextManager(new AsyncLocalStorageContextManager());
propagation.setGlobalPropagator(new W3CTraceContextPropagator());

const schema = loadProto(new URL('words.proto', import.meta.url));
const [Front, Back] = [schema.service('words.Front'), schema.service('words.Back')];
const serve = (service, handlers) =>
  new Server({ interceptors: [traceServer] }).addService(service, handlers);
const connect = (service, { address }, protocol) =>
  new Channel(address, { protocol, timeoutMs: 10_000, interceptors: [traceClient] }).client(service);

const back = serve(Back, { Upper: ({ message }) => ({ message: { text: message.text.toUpperCase() } }) });
const listening = await back.listen();
const backs = ['baidu_std', 'http'].map((protocol) => connect(Back, listening, protocol));
const front = serve(Front, {
  async *Shout({ message }) {
    for (const [index, text] of message.text.split(' ').entries())
      yield { message: (await backs[index % backs.length].Upper({ text })).message };
  },
});

const client = connect(Front, await front.listen(), 'grpc');
for await (const { message } of client.Shout({ text: 'hello world' })) console.log(message.text);
await Promise.all([front.close(), back.close()]);

function printChildren(parent, indent) {
  for (const span of exporter.getFinishedSpans()) {
    if (span.parentSpanContext?.spanId !== parent?.spanId) continue;
    const protocol = span.attributes['network.protocol.name'];
    console.log(`${indent}${SpanKind[span.kind]} ${span.name}${protocol ? ` over ${protocol}` : ''}`);
    printChildren(span.spanContext(), `${indent}  `);
  }
}

printChildren(undefined, '');
const traces = new Set(exporter.getFinishedSpans().map((span) => span.spanContext().traceId));
console.log(`${exporter.getFinishedSpans().length} spans in ${traces.size} trace`);
