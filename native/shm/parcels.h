// Large runs of bytes that cross with one copy. The writer copies each into a part of one long-lived segment,
// its shelf, and the reader keeps that part for as long as it likes. Pages are reused, because a new page of
// shared memory costs several times what filling it does.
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

// A shelf is a page of states, one for each slot, and then the slots. A parcel is a run of whole slots.
inline constexpr size_t kSlotSize = size_t{1} << 20;
inline constexpr size_t kSlots = 256;
inline constexpr size_t kShelfHeaderSize = 4096;
inline constexpr size_t kShelfSize = kShelfHeaderSize + kSlots * kSlotSize;

struct ParcelPolicy {
  // The lengths that may go as parcels.
  size_t least = size_t{4} << 20;
  size_t most = size_t{64} << 20;
  // How many bytes must have been sent for each byte of new pages.
  size_t price = 8;
};

// Never trusts the reader further than where to put bytes that the reader will get anyway.
class ParcelWriter {
 public:
  explicit ParcelWriter(ParcelPolicy policy) : policy_(policy) {}
  ParcelWriter(const ParcelWriter&) = delete;
  ParcelWriter& operator=(const ParcelWriter&) = delete;
  ~ParcelWriter();

  bool suits(size_t length) const { return length >= policy_.least && length <= policy_.most; }

  // Starts a parcel. False if these bytes had better take the ring.
  bool begin(size_t length);
  // Gives up one that the reader has not been told of.
  void cancel();
  const Segment& shelf() const { return *shelf_; }
  size_t first_slot() const { return first_slot_; }

  // What is left to fill. Empty between parcels.
  std::span<uint8_t> unfilled() const { return unfilled_; }
  // The reader can have the parcel once none is left.
  void advance(size_t count);

 private:
  void take_returns();
  bool grow_to(size_t slots);

  ParcelPolicy policy_;
  std::shared_ptr<Segment> shelf_;
  // The parcels that have not come back: how many slots, by the first.
  std::map<size_t, size_t> out_;
  // How many slots have ever been used, and so are resident.
  size_t extent_ = 0;
  size_t credit_ = 0;
  // How many more chances to send a parcel are passed over.
  unsigned rests_ = 0;
  size_t first_slot_ = 0;
  std::span<uint8_t> unfilled_;
};

// A peer's shelf, which lasts as long as any of its parcels. Safe to use from any thread.
class Shelf {
 public:
  // Throws Violation.
  explicit Shelf(std::shared_ptr<Segment> segment);

  // No more parcels will come, so the pages that none has go back to the system, now and from now on.
  void close();

 private:
  friend class Parcel;

  void free_pages(size_t first_slot, size_t count) const;

  std::shared_ptr<Segment> segment_;
  std::mutex mutex_;
  std::bitset<kSlots> held_;
  bool closed_ = false;
};

// The reader's hold on a parcel, which goes back to the writer when this is destroyed, on any thread.
class Parcel {
 public:
  // Throws Violation unless it lies on the shelf, apart from every other.
  Parcel(std::shared_ptr<Shelf> shelf, uint64_t first_slot, uint64_t length);
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel();

  std::span<uint8_t> bytes() const { return bytes_; }
  bool full() const;
  // It is being copied out, which the ring would have done sooner.
  void note_copied() { copied_ = true; }

 private:
  std::shared_ptr<Shelf> shelf_;
  size_t first_slot_;
  std::span<uint8_t> bytes_;
  bool copied_ = false;
};

}  // namespace tensorwire::shm
