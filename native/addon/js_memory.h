// Memory crossing between JavaScript and blocks, in both directions.
#pragma once

#include <napi.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "core/block.h"

namespace tensorwire::addon {

// A Uint8Array's bytes, valid until JavaScript next runs. Empty if it is detached or out of bounds.
std::span<uint8_t> bytes_of(napi_env env, napi_value array);

// The first `count` of those, or all if there are fewer.
inline std::span<uint8_t> first_bytes_of(napi_env env, napi_value array, size_t count) {
  const std::span<uint8_t> bytes = bytes_of(env, array);
  return bytes.first(std::min(bytes.size(), count));
}

// Borrows a Uint8Array. Pool memory is held directly, so it outlives a dispose. Any other memory can be taken
// away by a transfer, a resize or Wasm growth whatever references we hold, so it is looked up on every use,
// and the block must stay on this thread.
std::shared_ptr<BorrowedBlock> borrow(Napi::Env env, Napi::Value array);

// The holder of a Uint8Array's memory if that came from expose(), else null. Any thread may keep and drop it.
Holder holder_of(Napi::Env env, Napi::Value array);

// An ArrayBuffer over native memory, which it holds until dispose() or collection. Undefined where the
// runtime forbids external buffers, as Electron does.
Napi::Value expose(Napi::Env env, std::span<uint8_t> bytes, Holder memory);

// Detaches an ArrayBuffer from expose() and drops its holder; any other is left alone. If someone else
// detached it first, or forbade that, they may still have the bytes, so the holder stays until those are
// collected.
void dispose(Napi::Env env, Napi::Value buffer);

// A Uint8Array over the range: shared if the runtime allows, else a copy. Throws MemoryGone.
Napi::Value view_of(Napi::Env env, const BlockRef& ref);

// Calls `visit` with a Uint8Array over the range, which holds nothing once that has returned.
void visit_view(Napi::Env env, const BlockRef& ref, Napi::Function visit);

}  // namespace tensorwire::addon
