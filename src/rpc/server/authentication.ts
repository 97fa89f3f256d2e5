import { NO_BYTES } from '../../core/buffer/bytes.js';
import { asError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { Client } from '../../transport/admission.js';
import type { Authenticate } from './options.js';

export const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function';

/** Whether one connection's client has been authenticated. Only its first credential counts. */
export class Authentication {
  state: 'unasked' | 'deciding' | 'open' | 'refused';
  identity: unknown;
  /** Resolves when `deciding` ends. */
  decided: Promise<void> | undefined;
  readonly #authenticate: Authenticate | undefined;
  readonly #client: Client;
  #cause: unknown;

  constructor(authenticate: Authenticate | undefined, client: Client) {
    this.#authenticate = authenticate;
    this.#client = client;
    this.state = authenticate ? 'unasked' : 'open';
  }

  /** Why it was refused is for the server's log, and is not told to the client. */
  get refusal(): TensorwireError {
    const [cause, errorText] = [this.#cause, 'the credential was refused'];
    const text = cause === undefined ? errorText : `${errorText}: ${asError(cause).message}`;
    return new TensorwireError('REMOTE', text, { rpcCode: RpcCode.ERPCAUTH, errorText, cause });
  }

  present(credential = NO_BYTES): void {
    if (this.state !== 'unasked') return;
    const settle = (identity: unknown): void => {
      this.identity = identity;
      this.state = identity ? 'open' : 'refused';
    };
    const refuse = (thrown: unknown): void => {
      this.#cause = thrown;
      this.state = 'refused';
    };
    try {
      const result = this.#authenticate?.(Buffer.from(credential), this.#client);
      this.state = 'deciding';
      if (isThenable(result)) this.decided = Promise.resolve(result).then(settle, refuse);
      else settle(result);
    } catch (thrown) {
      refuse(thrown);
    }
  }
}

/** Judges one request's own credential, and gives the identity. It rejects with the refusal. */
export async function identify(
  authenticate: Authenticate | undefined,
  credential: Uint8Array,
  client: Client,
): Promise<unknown> {
  const authentication = new Authentication(authenticate, client);
  authentication.present(credential);
  await authentication.decided;
  if (authentication.state === 'open') return authentication.identity;
  throw authentication.refusal;
}
