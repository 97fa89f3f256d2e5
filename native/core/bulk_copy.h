// Copies for data too large to stay in the cache. The ranges must not overlap, and the bytes are visible to
// other cores before any later store is.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorwire {

// For bytes that nobody will read soon.
void bulk_copy(uint8_t* to, const uint8_t* from, size_t count);

// For bytes that another core is about to read.
void bulk_copy_across(uint8_t* to, const uint8_t* from, size_t count);

}  // namespace tensorwire
