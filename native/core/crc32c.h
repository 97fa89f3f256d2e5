#pragma once

#include <cstdint>
#include <span>

namespace tensorwire {

// Whether this processor has the instruction that `crc32c` needs.
bool has_crc32c();

// Standard CRC-32C, continued from `crc`.
uint32_t crc32c(std::span<const uint8_t> bytes, uint32_t crc);

}  // namespace tensorwire
