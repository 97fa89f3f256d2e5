#include "core/arena.h"

#include <atomic>
#include <cstring>
#include <memory>

namespace tensorwire::arena {
namespace {

std::atomic<size_t> bytes{0};

class ArenaBlock final : public PoolBlock {
 public:
  ArenaBlock(size_t size, Pool::Contents contents) : PoolBlock(size, contents) {
    bytes.fetch_add(size, std::memory_order_relaxed);
  }
  ~ArenaBlock() override { bytes.fetch_sub(size(), std::memory_order_relaxed); }
};

// Weak, so that a thread with no bytes in any IOBuf has no live block.
struct SharedBlock {
  std::weak_ptr<Block> block;
  size_t used = 0;
};

thread_local SharedBlock shared;

}  // namespace

BlockRef allocate(size_t size, Pool::Contents contents) {
  if (size > kSharedBlockSize / 2) return {std::make_shared<ArenaBlock>(size, contents), 0, size};
  BlockRef ref{shared.block.lock(), shared.used, size};
  if (!ref.block || size > kSharedBlockSize - shared.used) {
    ref = {std::make_shared<ArenaBlock>(kSharedBlockSize, Pool::Contents::kAny), 0, size};
    shared.block = ref.block;
  }
  shared.used = ref.offset + size;
  if (contents == Pool::Contents::kZero) std::memset(ref.data(), 0, size);
  return ref;
}

size_t live_bytes() { return bytes.load(std::memory_order_relaxed); }

}  // namespace tensorwire::arena
