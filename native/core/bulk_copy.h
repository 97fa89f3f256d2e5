#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorwire {

// Copies between ranges that do not overlap, past the cache where the processor can. The bytes are visible to
// other cores before any later store is.
void bulk_copy(uint8_t* to, const uint8_t* from, size_t count);

}  // namespace tensorwire
