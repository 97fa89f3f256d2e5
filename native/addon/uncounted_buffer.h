// The addon's only use of V8 past Node-API, which cannot make a buffer that the collector does not count.
#pragma once

#include <napi.h>

#include <cstdint>
#include <span>

#include "core/block.h"

namespace tensorwire::addon {

// An ArrayBuffer over `bytes` whose size starts no collection. The engine keeps `memory` for as long as any
// buffer has those bytes, and drops it on any thread. Null on a runtime where this is not known to work.
napi_value uncounted_buffer(napi_env env, std::span<uint8_t> bytes, const Holder& memory);

}  // namespace tensorwire::addon
