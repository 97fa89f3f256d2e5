// Large runs of bytes that cross with one copy. The writer copies each into an extent of one long-lived
// segment, its slab, and the reader keeps that extent for as long as it likes. Pages are reused, because a
// new page of shared memory costs several times what filling it does.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "shm/segment.h"

namespace tensorwire::shm {

// A slab is a page of states, one for each slot, and then the slots. An extent is a run of whole slots.
inline constexpr size_t kSlotSize = size_t{1} << 20;
inline constexpr size_t kSlots = 256;
inline constexpr size_t kSlabHeaderSize = 4096;
inline constexpr size_t kSlabSize = kSlabHeaderSize + kSlots * kSlotSize;

struct SlabPolicy {
  // The lengths that may go as extents.
  size_t least = size_t{4} << 20;
  size_t most = size_t{64} << 20;
  // How many bytes must have been sent for each byte of new pages.
  size_t price = 8;
};

// Never trusts the reader further than where to put bytes that the reader will get anyway.
class SlabWriter {
 public:
  explicit SlabWriter(SlabPolicy policy) : policy_(policy) {}
  SlabWriter(const SlabWriter&) = delete;
  SlabWriter& operator=(const SlabWriter&) = delete;
  ~SlabWriter();

  bool suits(size_t length) const { return length >= policy_.least && length <= policy_.most; }

  // Starts an extent. False if these bytes had better take the ring.
  bool begin(size_t length);
  // Gives up one that the reader has not been told of.
  void cancel();
  const Segment& slab() const { return *slab_; }
  size_t first_slot() const { return first_slot_; }

  // What is left to fill. Empty between extents.
  std::span<uint8_t> unfilled() const { return unfilled_; }
  // The reader can have the extent once none is left.
  void advance(size_t count);

 private:
  void take_returns();
  bool grow_to(size_t slots);

  SlabPolicy policy_;
  std::shared_ptr<Segment> slab_;
  // The extents that have not come back: how many slots, by the first.
  std::map<size_t, size_t> out_;
  // How many slots have ever been used, and so are resident.
  size_t resident_ = 0;
  size_t credit_ = 0;
  // How many more chances to send an extent are passed over.
  unsigned rests_ = 0;
  size_t first_slot_ = 0;
  std::span<uint8_t> unfilled_;
};

// A peer's slab, which lasts as long as any of its extents. Safe to use from any thread.
class Slab {
 public:
  // Throws Violation.
  explicit Slab(std::shared_ptr<Segment> segment);

  // No more extents will come, so the pages that none has go back to the system, now and from now on.
  void close();

 private:
  friend class Extent;

  void free_pages(size_t first_slot, size_t count) const;

  std::shared_ptr<Segment> segment_;
  std::mutex mutex_;
  std::bitset<kSlots> held_;
  bool closed_ = false;
};

// The reader's hold on an extent, which goes back to the writer when this is destroyed, on any thread.
class Extent {
 public:
  // Throws Violation unless it lies on the slab, apart from every other.
  Extent(std::shared_ptr<Slab> slab, uint64_t first_slot, uint64_t length);
  Extent(const Extent&) = delete;
  Extent& operator=(const Extent&) = delete;
  ~Extent();

  std::span<uint8_t> bytes() const { return bytes_; }
  bool full() const;
  // It is being copied out, which the ring would have done sooner.
  void mark_copied() { copied_ = true; }

 private:
  std::shared_ptr<Slab> slab_;
  size_t first_slot_;
  std::span<uint8_t> bytes_;
  bool copied_ = false;
};

}  // namespace tensorwire::shm
