// A span for each call, on its client and on its server. The trace context travels as user fields, so every protocol carries it.
import { context, propagation, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';

const tracer = trace.getTracer('tensorwire');

function inSpan({ service, method }, kind, parent, action) {
  const attributes = { 'rpc.service': service, 'rpc.method': method };
  return tracer.startActiveSpan(`${service}/${method}`, { kind, attributes }, parent, async (span) => {
    try {
      return await action(span);
    } catch (error) {
      span.setStatus({ code: SpanStatusCode.ERROR, message: error.message });
      throw error;
    } finally {
      span.end();
    }
  });
}

/** For a `Channel`. */
export const traceClient = (call, next) =>
  inSpan(call, SpanKind.CLIENT, context.active(), () => {
    const given = call.options.userFields ?? {};
    const userFields = Symbol.iterator in given ? Object.fromEntries(given) : { ...given };
    propagation.inject(context.active(), userFields);
    return next({ options: { ...call.options, userFields } });
  });

/** For a `Server`. The span of a streaming call lasts until its last message. */
export function traceServer(call, next) {
  const parent = propagation.extract(ROOT_CONTEXT, Object.fromEntries(call.userFields));
  return inSpan(call, SpanKind.SERVER, parent, (span) => {
    span.setAttribute('network.protocol.name', call.protocol);
    return next();
  });
}
