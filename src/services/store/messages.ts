// The messages of proto/tensorwire_store.proto, as they are decoded. Their values are a peer's, and unchecked.

export interface VersionMessage {
  readonly model: string;
  readonly version: bigint;
  readonly committedAt: bigint;
  readonly tensorCount: bigint;
  readonly byteLength: bigint;
}

export interface MetadataEntry {
  readonly key: string;
  readonly value: string;
}

export interface ManifestMessage {
  readonly tensors: readonly {
    readonly name: string;
    readonly dtype: string;
    readonly shape: BigInt64Array;
    readonly lod: readonly { readonly offsets: BigInt64Array }[];
  }[];
  readonly rowIds: readonly {
    readonly tensor: number;
    readonly rows: BigInt64Array;
    readonly height: bigint;
  }[];
}

export interface LeaseRequest {
  readonly lease: Uint8Array;
}

export interface LeaseReply {
  readonly resumeMs: number;
  readonly maxBodySize: number;
  readonly version?: VersionMessage;
  readonly metadata: readonly MetadataEntry[];
  readonly tensorCount: bigint;
}

export interface RangesRequest extends LeaseRequest {
  readonly ranges: readonly {
    readonly tensor: number;
    readonly offset: bigint;
    readonly length: bigint;
    readonly crc32c?: number;
  }[];
  readonly checksums: boolean;
}

export interface BeginPushRequest extends LeaseRequest {
  readonly model: string;
  readonly tensorCount: bigint;
  readonly byteLength: bigint;
  readonly metadata: readonly MetadataEntry[];
  readonly merge: boolean;
  readonly expectedVersion?: bigint;
}

interface VersionRequest {
  readonly model: string;
  readonly version: bigint;
}

interface VersionReply {
  readonly version?: VersionMessage;
}

/** By method, its request and its reply. */
export interface Messages {
  ListModels: [
    { readonly after: bigint; readonly maxBytes: number },
    { readonly versions: readonly VersionMessage[]; readonly next: bigint },
  ];
  Watch: [VersionRequest & { readonly committedAt: bigint; readonly waitMs: number }, VersionReply];
  Delete: [VersionRequest, object];
  BeginPush: [BeginPushRequest, LeaseReply];
  Declare: [LeaseRequest & { readonly first: bigint; readonly manifest?: ManifestMessage }, object];
  Write: [RangesRequest, object];
  Commit: [LeaseRequest & { readonly waitMs: number }, VersionReply];
  BeginPull: [LeaseRequest & VersionRequest & { readonly names: readonly string[] }, LeaseReply];
  ListTensors: [
    LeaseRequest & { readonly first: bigint; readonly maxBytes: number },
    { readonly manifest?: ManifestMessage },
  ];
  Read: [RangesRequest, { readonly crc32c: Uint32Array }];
  Release: [LeaseRequest, object];
}

export type StoreCall = keyof Messages;
export type RequestOf<Name extends StoreCall> = Messages[Name][0];
export type ReplyOf<Name extends StoreCall> = Messages[Name][1];
