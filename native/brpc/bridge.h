// Converts between our IOBuf and butil::IOBuf with no copy, for programs that embed brpc. Link the core and
// brpc.
#pragma once

#include <butil/iobuf.h>

#include <algorithm>
#include <memory>
#include <new>
#include <stdexcept>

#include "core/iobuf.h"

namespace tensorwire {

// Appends the bytes of `from` to `to`, and leaves `from` as it is. Each block, and so each holder, lives
// until both kinds of IOBuf have let go of it; that may be on one of brpc's threads.
//
// Memory borrowed from JavaScript can be taken away at any time, which brpc could not notice. It is refused
// with std::invalid_argument, and `to` is then unchanged: use pooled tensors, or copy it first.
inline void append_to_brpc(const IOBuf& from, butil::IOBuf& to) {
  // brpc keeps a block's offsets in 31 bits.
  constexpr size_t kMaxPart = size_t{1} << 30;
  butil::IOBuf converted;
  for (const BlockRef& ref : from.refs()) {
    const Block* block = ref.block.get();
    if (dynamic_cast<const PoolBlock*>(block) == nullptr &&
        dynamic_cast<const HeldBlock*>(block) == nullptr) {
      throw std::invalid_argument("a block whose memory can be taken away cannot be lent to brpc");
    }
    for (size_t done = 0; done < ref.length; done += kMaxPart) {
      const size_t length = std::min(kMaxPart, ref.length - done);
      if (converted.append_user_data(ref.data() + done, length, [owner = ref.block](void*) {}) != 0)
        throw std::bad_alloc();
    }
  }
  to.append(converted.movable());
}

// Appends the bytes of `from` to `to`, and leaves `from` as it is. Each of brpc's blocks is held on its own,
// so dropping some of the bytes frees their blocks, and runs their deleters, without waiting for the rest.
inline void append_from_brpc(const butil::IOBuf& from, IOBuf& to) {
  butil::IOBuf rest = from;
  while (!rest.empty()) {
    const butil::StringPiece view = rest.backing_block(0);
    auto holder = std::make_shared<butil::IOBuf>();
    rest.cutn(holder.get(), view.size());
    to.append_ref({reinterpret_cast<const uint8_t*>(view.data()), view.size()}, std::move(holder));
  }
}

}  // namespace tensorwire
