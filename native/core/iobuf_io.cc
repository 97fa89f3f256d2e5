// IOBuf's reads from and writes to a descriptor.
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <climits>
#include <utility>

#include "core/arena.h"
#include "core/iobuf.h"
#include "core/syscall.h"

namespace tensorwire {
namespace {

// macOS refuses a longer writev, and Linux shortens it.
constexpr size_t kMaxWriteBytes = INT_MAX;
// A read uses several blocks rather than one, so that a short read does not pin a large one.
constexpr size_t kReadBlockSize = size_t{64} << 10;
constexpr size_t kMaxReadBlocks = 16;

}  // namespace

size_t IOBuf::gather(Parts& parts, size_t limit) const {
  size_t count = 0;
  size_t left = std::min(limit, kMaxWriteBytes);
  for (const BlockRef& ref : refs()) {
    if (count == parts.size() || left == 0) break;
    uint8_t* start = count == 0 ? ref.data() - ref.offset : ref.block->locate();
    if (start == nullptr) break;
    const size_t take = std::min(ref.length, left);
    parts[count++] = {start + ref.offset, take};
    left -= take;
  }
  return count;
}

ssize_t IOBuf::write_to(int fd, size_t limit) {
  Parts parts;
  const size_t count = gather(parts, limit);
  if (count == 0) return 0;
  const ssize_t written = retry([&] { return writev(fd, parts.data(), static_cast<int>(count)); });
  if (written > 0) pop_front(static_cast<size_t>(written));
  return written;
}

ssize_t IOBuf::read_from(int fd, size_t limit) {
  std::array<BlockRef, kMaxReadBlocks> blocks;
  std::array<iovec, kMaxReadBlocks> parts;
  size_t count = 0;
  for (; count < blocks.size() && limit > 0; ++count) {
    const size_t size = std::min(limit, count == 0 ? arena::kSharedBlockSize : kReadBlockSize);
    blocks[count] = arena::allocate(size, Pool::Contents::kAny);
    parts[count] = {blocks[count].data(), size};
    limit -= size;
  }
  if (count == 0) return 0;
  // Once the bytes have left the descriptor, nothing may fail.
  if (refs_.capacity() < refs_.size() + count) refs_.reserve(2 * refs_.size() + count);
  const ssize_t got = retry([&] { return readv(fd, parts.data(), static_cast<int>(count)); });
  size_t left = got > 0 ? static_cast<size_t>(got) : 0;
  for (size_t i = 0; left > 0; ++i) {
    blocks[i].length = std::min(blocks[i].length, left);
    left -= blocks[i].length;
    append_block(std::move(blocks[i]));
  }
  return got;
}

}  // namespace tensorwire
