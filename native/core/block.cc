#include "core/block.h"

#include <atomic>
#include <utility>

#include "core/error.h"

namespace tensorwire {
namespace {

std::atomic<size_t> blocks{0};
std::atomic<size_t> pool_block_bytes{0};

}  // namespace

Block::Block(size_t size) : size_(size) { blocks.fetch_add(1, std::memory_order_relaxed); }

Block::~Block() { blocks.fetch_sub(1, std::memory_order_relaxed); }

size_t Block::live_count() { return blocks.load(std::memory_order_relaxed); }

PoolBlock::PoolBlock(size_t size, Pool::Contents contents)
    : Block(size), region_(Pool::shared().take(size, contents)) {
  pool_block_bytes.fetch_add(size, std::memory_order_relaxed);
}

PoolBlock::~PoolBlock() {
  pool_block_bytes.fetch_sub(size(), std::memory_order_relaxed);
  Pool::shared().give_back(region_);
}

size_t PoolBlock::live_bytes() { return pool_block_bytes.load(std::memory_order_relaxed); }

// An IOBuf never writes to a borrowed block, so shedding const here is safe.
HeldBlock::HeldBlock(const void* data, size_t size, Holder holder)
    : BorrowedBlock(size),
      data_(static_cast<uint8_t*>(const_cast<void*>(data))),
      holder_(std::move(holder)) {}

uint8_t* BlockRef::data() const {
  uint8_t* start = block->locate();
  if (start != nullptr) return start + offset;
  if (block->on_host()) throw MemoryGone(block->size());
  throw NotOnHost(block->size());
}

}  // namespace tensorwire
