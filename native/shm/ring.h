// A ring of bytes between one writer and one reader, in memory that both can write. Each end keeps its own
// position to itself, reads the other's once, and checks it before use; so a peer can garble the bytes, but
// not steer a copy.
//
// Every atomic access is sequentially consistent, so nothing rests on x86's ordering. Positions need at least
// release and acquire, for the bytes that they publish. Sleeping needs all of it: each end stores and then
// loads what the other stores, and one of the two must see the other's store.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include "shm/segment.h"

namespace tensorwire::shm {

// What one end publishes. Counts only grow.
struct alignas(128) EndState {
  std::atomic<uint64_t> position;
  // What the writer has sent, and the reader has taken: segments.
  std::atomic<uint64_t> segments;
  // The writer's: a position that falls on the ring's first byte. It changes only while the ring is empty.
  std::atomic<uint64_t> origin;
  // On a line of its own, since the other end reads it at every step and it rarely changes.
  alignas(64) std::atomic<uint64_t> asleep;
};

// A lock would be one process's own.
static_assert(std::atomic<uint64_t>::is_always_lock_free);

struct RingState {
  EndState writer;
  EndState reader;
};

class RingEnd {
 public:
  RingEnd() = default;
  // The size of `data` is a power of two.
  RingEnd(RingState& state, std::span<uint8_t> data, bool writes)
      : ours(writes ? &state.writer : &state.reader),
        theirs(writes ? &state.reader : &state.writer),
        data_(data),
        writes_(writes) {}

  uint64_t position() const { return position_; }

  // Bytes to read, or room to write. Throws Violation.
  size_t available() const {
    const uint64_t other = theirs->position.load();
    const uint64_t used = writes_ ? position_ - other : other - position_;
    if (used > data_.size()) {
      throw Violation("its position leaves " + std::to_string(used) + " bytes in a ring of " +
                      std::to_string(data_.size()));
    }
    return writes_ ? data_.size() - used : used;
  }

  // As `available`, but it does not look again while `wanted` are known to be there. Each look takes a cache
  // line from the other core, which must then take it back.
  size_t available(size_t wanted) { return known_ >= wanted ? known_ : known_ = available(); }

  // The next contiguous bytes: at most `count`, which `available` has allowed.
  std::span<uint8_t> next(size_t count) const {
    const size_t start = offset();
    return data_.subspan(start, std::min(count, data_.size() - start));
  }

  void advance(size_t count) {
    known_ -= std::min(known_, count);
    ours->position.store(position_ += count);
  }

  // For a reader that polls: a small message's lines then change cores along with the position's, not after
  // it.
  void prefetch() const {
    const std::span<uint8_t> part = next(2 * kLine);
    for (size_t at = 0; at < part.size(); at += kLine) __builtin_prefetch(&part[at]);
  }

  // For the writer. Small messages thus keep to the first pages, and the rest need never be resident.
  void rewind_if_empty() {
    if (offset() >= kRewindFrom && available() == data_.size()) ours->origin.store(origin_ = position_);
  }

  // Call after publishing anything. True once for each time that the peer has gone to sleep.
  bool must_wake() const { return theirs->asleep.load() != 0 && theirs->asleep.exchange(0) != 0; }

  EndState* ours = nullptr;
  EndState* theirs = nullptr;

 private:
  static constexpr size_t kLine = 64;
  static constexpr size_t kRewindFrom = size_t{16} << 10;

  size_t offset() const {
    return (position_ - (writes_ ? origin_ : theirs->origin.load())) & (data_.size() - 1);
  }

  std::span<uint8_t> data_;
  bool writes_ = false;
  uint64_t position_ = 0;
  uint64_t origin_ = 0;
  size_t known_ = 0;
};

}  // namespace tensorwire::shm
