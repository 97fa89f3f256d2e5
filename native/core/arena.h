#pragma once

#include <cstddef>

#include "core/block.h"

// Where an IOBuf keeps the bytes it owns.
namespace tensorwire::arena {

constexpr size_t kSharedBlockSize = 8192;

// `size` contiguous bytes that nobody else has. Small requests are cut from one block that all of a thread's
// IOBufs share, so that a 12-byte header costs 12 bytes. Throws OutOfMemory.
BlockRef allocate(size_t size, Pool::Contents contents);

// The sizes of this process's arena blocks, added up.
size_t live_bytes();

}  // namespace tensorwire::arena
