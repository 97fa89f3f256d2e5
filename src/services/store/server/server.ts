import { clearTimeout, setTimeout } from 'node:timers';
import { ignore, onAbort } from '../../../core/abort.js';
import { checkDuration, checkObject, checkText, invalid } from '../../../core/checks.js';
import { checkDevice } from '../../../core/device/device.js';
import { timerDelay } from '../../../core/time.js';
import { checkLimit, type ServerOptions } from '../../../rpc/server/options.js';
import type { ServerCall, ServerReply } from '../../../rpc/server/server-call.js';
import { Server, type CloseOptions } from '../../../rpc/server/server.js';
import type { Route } from '../../../rpc/server/services.js';
import {
  checkModelName,
  countFrom,
  metadataEntries,
  pageBytes,
  readManifest,
  type TensorInfo,
} from '../manifest.js';
import type { LeaseRequest, RequestOf, StoreCall } from '../messages.js';
import { receiving, storeMethod, type Receive } from '../methods.js';
import { forClient } from '../refusals.js';
import { StoreBudget, type StoreLimits } from './budget.js';
import { StoreFolder } from './folder.js';
import { IncomingPush, type Landed } from './incoming-push.js';
import { Leases } from './leases.js';
import { Models } from './models.js';
import { OutgoingPull } from './outgoing-pull.js';
import type { Summary } from './version.js';

/** The options of a `StoreServer`. */
export interface StoreServerOptions extends ServerOptions, StoreLimits {
  /** The number of versions of each model that are kept. The default is 1. */
  readonly keep?: number;
  /**
   * The milliseconds for which a push or a pull can be resumed after its connection has closed, unless its room is
   * needed sooner. The default is 30 s.
   */
  readonly resumeMs?: number;
  /** The milliseconds for which a push or a pull on an open connection may make no call. The default is 10 minutes. */
  readonly maxIdleMs?: number;
}

type Declared = LeaseRequest & { readonly first: bigint; readonly infos: readonly TensorInfo[] };
type Written = LeaseRequest & { readonly landed: Landed };

/** The longest that a Watch or a Commit waits before it asks its client to call again. */
const MAX_WAIT_MS = 60_000;

/** What `handle` returns is the reply's message. */
function route<Name extends StoreCall, Request = RequestOf<Name>>(
  name: Name,
  handle: (request: Request, call: ServerCall) => object | Promise<object>,
  receive?: Receive<RequestOf<Name>, Request>,
): Route {
  const method = storeMethod(name);
  return {
    ...method,
    request: receiving(method.request, receive, forClient),
    async handle(call: ServerCall): Promise<ServerReply> {
      // It is empty when it comes, and a Read puts the reply's bytes in it.
      call.disposeAfterReply(call.attachment);
      try {
        return { message: await handle(call.message as Request, call), attachment: call.attachment };
      } catch (thrown) {
        throw forClient(thrown);
      }
    },
  };
}

/** A `Server` that keeps versions of whole models in memory, for a `StoreClient` to push and pull. */
export class StoreServer extends Server {
  /** @internal */
  readonly models: Models;
  readonly #leases: Leases;
  /** What ends each Watch that is waiting. A Commit is left to finish, so that its client learns the outcome. */
  readonly #watches = new Set<() => void>();
  #closed: Promise<void> | undefined;

  /** Makes a store that is only in memory. For one that also saves to a folder, use `StoreServer.open`. */
  constructor(options: StoreServerOptions = {}) {
    super(options);
    if ('dir' in options && options.dir !== undefined)
      throw invalid('dir', options.dir, 'a store with a folder is made by StoreServer.open(dir, options)');
    const resumeMs = timerDelay(checkDuration('resumeMs', options.resumeMs ?? 30_000));
    const maxIdleMs = checkDuration('maxIdleMs', options.maxIdleMs ?? 600_000);
    const device = options.device && checkDevice(options.device);
    const models = (this.models = new Models(
      new StoreBudget(options),
      checkLimit('keep', options.keep ?? 1),
    ));
    const leases = (this.#leases = new Leases({ resumeMs, maxIdleMs }));
    models.budget.reclaim = () => leases.endOrphans(({ holdsRoom }) => holdsRoom);
    this.onClose(() => {
      for (const stop of this.#watches) stop();
    });

    const terms = (): object => ({ resumeMs, maxBodySize: this.settings.maxBodySize });
    this.serve([
      route('ListModels', (request) => this.#list(request)),
      route('Watch', (request, call) => this.#watch(request, call)),
      route('Delete', async ({ model, version }) => {
        await models.delete(model, countFrom('version', version));
        return {};
      }),
      route('BeginPush', (request, { session }) => {
        const make = (): IncomingPush =>
          new IncomingPush(request, models, device ?? this.settings.device, this.settings.maxBodySize);
        leases.begin(request.lease, IncomingPush, session, make);
        return terms();
      }),
      route(
        'Declare',
        ({ lease, first, infos }: Declared, { session }) => {
          leases.use(lease, IncomingPush, session).declare(countFrom('first', first), infos);
          return {};
        },
        function* ({ lease, first, manifest }, { meter }) {
          return { lease, first, infos: yield* readManifest(manifest, meter) };
        },
      ),
      route(
        'Write',
        ({ lease, landed }: Written, { session }) => {
          leases.use(lease, IncomingPush, session).accept(landed);
          return {};
        },
        function* (request, placer) {
          const { lease } = request;
          return { lease, landed: yield* leases.use(lease, IncomingPush).receive(request, placer) };
        },
      ),
      route('Commit', ({ lease, waitMs }, call) =>
        this.#waitFor(leases.use(lease, IncomingPush, call.session).commit(), waitMs, call),
      ),
      route('BeginPull', ({ lease, model, version, names }, { session }) => {
        const make = (): OutgoingPull =>
          new OutgoingPull(models.find(model, countFrom('version', version)), names);
        const pull = leases.begin(lease, OutgoingPull, session, make);
        const { tensorCount, metadata } = pull;
        return { ...terms(), version: pull.version, tensorCount, metadata: metadataEntries(metadata) };
      }),
      route('ListTensors', ({ lease, first, maxBytes }, { session }) => ({
        manifest: leases
          .use(lease, OutgoingPull, session)
          .page(countFrom('first', first), this.#room(maxBytes)),
      })),
      route('Read', async (request, { session, attachment }) => {
        const pull = leases.use(request.lease, OutgoingPull, session);
        const { bytes, checksums } = pull.read(request, this.settings.maxBodySize);
        attachment.appendMove(bytes);
        return { crc32c: await checksums };
      }),
      route('Release', ({ lease }) => {
        leases.end(lease);
        return {};
      }),
    ]);
  }

  /** Makes a store that saves each version in `dir` before it answers the push, and starts with the versions there. */
  static async open(dir: string, options: StoreServerOptions = {}): Promise<StoreServer> {
    checkObject('options', options);
    const server = new StoreServer(options);
    const { models } = server;
    try {
      models.folder = await StoreFolder.open(checkText('dir', dir));
      for await (const version of models.folder.load(models.budget, server.settings.device))
        models.restore(version);
      return server;
    } catch (thrown) {
      await server.close();
      throw thrown;
    }
  }

  /** The bytes that count against `maxStoreBytes` now: versions that are kept or being read, and pushes in progress. */
  get storedBytes(): number {
    return this.models.budget.bytes;
  }

  /** Stops the server as `Server.close` does, and then frees the models' memory. */
  override async close(options?: CloseOptions): Promise<void> {
    await super.close(options);
    this.#leases.close();
    await (this.#closed ??= this.models.close());
  }

  #room(maxBytes: number): number {
    return Math.min(pageBytes(this.settings.maxBodySize), maxBytes > 0 ? maxBytes : Infinity);
  }

  #list({ after, maxBytes }: RequestOf<'ListModels'>): object {
    const versions: Summary[] = [];
    let [room, next] = [this.#room(maxBytes), 0];
    for (const [serial, { summary }] of this.models.after(countFrom('after', after))) {
      room -= 64 + Buffer.byteLength(summary.model);
      if (room < 0 && next > 0) return { versions, next };
      versions.push(summary);
      next = serial;
    }
    return { versions };
  }

  #watch({ model, version, committedAt, waitMs }: RequestOf<'Watch'>, call: ServerCall): Promise<object> {
    let stopWatching: () => void = ignore;
    const changed = new Promise<Summary>((resolve) => {
      const look = (): void => {
        const latest = this.models.latest(model);
        const sameTime = committedAt === 0n || Number(committedAt) === latest?.committedAt;
        if (latest && (latest.number !== Number(version) || !sameTime)) resolve(latest.summary);
      };
      stopWatching = this.models.watch(checkModelName(model), look);
      look();
    });
    return this.#waitFor(changed, waitMs, call, this.#watches).finally(stopWatching);
  }

  /** A `VersionReply`, which is empty if the time passes or the client goes first. `stoppers` gets what ends the wait. */
  async #waitFor(
    version: Promise<Summary>,
    waitMs: number,
    call: ServerCall,
    stoppers?: Set<() => void>,
  ): Promise<object> {
    let stop: () => void = ignore;
    const stopped = new Promise<undefined>((resolve) => (stop = resolve.bind(undefined, undefined)));
    const timer = setTimeout(stop, Math.max(0, Math.min(waitMs, MAX_WAIT_MS))).unref();
    const stopListening = onAbort(call.signal, stop);
    stoppers?.add(stop);
    try {
      return { version: await Promise.race([version, stopped]) };
    } finally {
      clearTimeout(timer);
      stopListening();
      stoppers?.delete(stop);
    }
  }
}
