#include "shm/slab.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

#include "core/error.h"

namespace tensorwire::shm {
namespace {

// The writer sets the first two, and the reader the others.
enum class State : uint8_t { kFilling, kFull, kReturned, kCopied };

// A reader that holds this many may mean to keep them all, so it gets no new pages.
constexpr size_t kMaxHeld = 4;
constexpr unsigned kRestsAfterCopy = 64;

// The resident slots of all this process's writers, which together get no more than one slab's worth.
std::atomic<size_t> resident_slots{0};

std::atomic<State>& state_of(const Segment& slab, size_t slot) {
  return reinterpret_cast<std::atomic<State>*>(slab.bytes().data())[slot];
}

std::span<uint8_t> bytes_at(const Segment& slab, size_t slot, size_t length) {
  return slab.bytes().subspan(kSlabHeaderSize + slot * kSlotSize, length);
}

size_t slots_for(size_t length) { return (length + kSlotSize - 1) / kSlotSize; }

}  // namespace

SlabWriter::~SlabWriter() { resident_slots -= resident_; }

void SlabWriter::take_returns() {
  std::erase_if(out_, [&](const auto& extent) {
    const State state = state_of(*slab_, extent.first);
    if (state == State::kCopied) rests_ = kRestsAfterCopy;
    return state != State::kFull;
  });
}

bool SlabWriter::grow_to(size_t slots) {
  const size_t growth = slots - resident_;
  const size_t cost = growth * kSlotSize * policy_.price;
  if (slots > kSlots || out_.size() >= kMaxHeld || cost > credit_) return false;
  if (resident_slots + growth > kSlots) return false;
  try {
    if (!slab_) slab_ = Segment::create(kSlabSize);
  } catch (const OutOfMemory&) {
    return false;
  }
  resident_slots += growth;
  credit_ -= cost;
  resident_ = slots;
  return true;
}

bool SlabWriter::begin(size_t length) {
  credit_ += length;
  take_returns();
  if (rests_ > 0) {
    --rests_;
    return false;
  }
  const size_t count = slots_for(length);
  size_t first = 0;
  for (const auto& [start, taken] : out_) {
    if (start - first >= count) break;
    first = start + taken;
  }
  if (first + count > resident_ && !grow_to(first + count)) return false;
  state_of(*slab_, first) = State::kFilling;
  out_[first] = count;
  first_slot_ = first;
  unfilled_ = bytes_at(*slab_, first, length);
  return true;
}

void SlabWriter::cancel() {
  out_.erase(first_slot_);
  unfilled_ = {};
}

void SlabWriter::advance(size_t count) {
  unfilled_ = unfilled_.subspan(count);
  if (unfilled_.empty()) state_of(*slab_, first_slot_) = State::kFull;
}

Slab::Slab(std::shared_ptr<Segment> segment) : segment_(std::move(segment)) {
  if (segment_->bytes().size() != kSlabSize) throw Violation("it sent a shelf of the wrong size");
  segment_->close_descriptor();
}

void Slab::free_pages(size_t first_slot, size_t count) const {
  const std::span<uint8_t> pages = bytes_at(*segment_, first_slot, count * kSlotSize);
  madvise(pages.data(), pages.size(), MADV_REMOVE);
}

void Slab::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (!held_[slot]) free_pages(slot, 1);
  }
}

Extent::Extent(std::shared_ptr<Slab> slab, uint64_t first_slot, uint64_t length)
    : slab_(std::move(slab)), first_slot_(first_slot) {
  if (first_slot >= kSlots || length == 0 || length > (kSlots - first_slot) * kSlotSize) {
    throw Violation("an extent of " + std::to_string(length) + " bytes at slot " +
                    std::to_string(first_slot) + " is not on a shelf of " + std::to_string(kSlots) +
                    " slots");
  }
  const std::lock_guard lock(slab_->mutex_);
  const size_t end = first_slot + slots_for(length);
  for (size_t slot = first_slot; slot < end; ++slot) {
    if (slab_->held_[slot]) throw Violation("it sent slot " + std::to_string(slot) + ", which is in use");
  }
  for (size_t slot = first_slot; slot < end; ++slot) slab_->held_.set(slot);
  bytes_ = bytes_at(*slab_->segment_, first_slot, length);
}

Extent::~Extent() {
  const std::lock_guard lock(slab_->mutex_);
  const size_t count = slots_for(bytes_.size());
  for (size_t slot = first_slot_; slot < first_slot_ + count; ++slot) slab_->held_.reset(slot);
  if (slab_->closed_)
    slab_->free_pages(first_slot_, count);
  else
    state_of(*slab_->segment_, first_slot_) = copied_ ? State::kCopied : State::kReturned;
}

bool Extent::full() const { return state_of(*slab_->segment_, first_slot_) == State::kFull; }

}  // namespace tensorwire::shm
