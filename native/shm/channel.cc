#include "shm/channel.h"

#include <cstring>
#include <utility>

#include "core/bulk_copy.h"

namespace tensorwire::shm {
namespace {

// Progress is published this often, so that both ends copy at once.
constexpr size_t kSlice = size_t{128} << 10;
// What one call may copy before the event loop gets a turn.
constexpr size_t kMaxCopy = size_t{8} << 20;
// A tensor this large would not stay in the cache.
constexpr size_t kBulk = size_t{4} << 20;
// More than an honest peer can have sent. A flood is taken a batch at a time.
constexpr int kMaxNotes = 512;

}  // namespace

std::shared_ptr<Segment> whole_segment(const BlockRef& ref) {
  const auto* held = dynamic_cast<const HeldBlock*>(ref.block.get());
  return held != nullptr ? Segment::covering({ref.data(), ref.length}) : nullptr;
}

Channel::Channel(int socket, bool connects, ParcelPolicy policy) : socket_(socket), parcels_(policy) {
  if (!connects) return;
  attach(Segment::create(kSegmentSize), true);
  peer_gone_ = !send_note(socket_, {Note::kRings, 0}, rings_.get());
}

Channel::~Channel() {
  if (their_shelf_) their_shelf_->close();
}

void Channel::attach(std::shared_ptr<Segment> rings, bool connected) {
  static_assert(2 * sizeof(RingState) <= kHeaderSize);
  const std::span<uint8_t> bytes = rings->bytes();
  if (rings_ || bytes.size() != kSegmentSize) throw Violation("it sent rings twice, or of the wrong size");
  auto* states = reinterpret_cast<RingState*>(bytes.data());
  const size_t out = connected ? 0 : 1;
  out_ = {states[out], bytes.subspan(kHeaderSize + out * kRingSize, kRingSize), true};
  in_ = {states[1 - out], bytes.subspan(kHeaderSize + (1 - out) * kRingSize, kRingSize), false};
  rings_ = std::move(rings);
}

void Channel::take_notes() {
  for (int count = 0; count < kMaxNotes && !peer_gone_; ++count) {
    std::optional<Delivery> delivery = receive_note(socket_);
    if (!delivery) return;
    auto& [closed, note, segment] = *delivery;
    if (closed) {
      peer_gone_ = true;
    } else if (note.kind == Note::kRings && segment) {
      attach(std::move(segment), false);
    } else if ((note.kind == Note::kParcel || (note.kind == Note::kInline && segment)) && rings_ &&
               inline_.size() < kMaxInline) {
      take_piece(note, std::move(segment));
    } else if (note.kind == Note::kLent && segment && rings_ && lent_.size() < kMaxLent) {
      lent_[note.value] = std::move(segment);
    } else if (note.kind != Note::kWake || segment) {
      throw Violation("it sent a note that is unknown, or one segment too many");
    }
  }
}

void Channel::take_piece(const Note& note, std::shared_ptr<Segment> segment) {
  const uint64_t least = inline_.empty() ? in_.position() : inline_.back().position;
  if (note.value < least || note.value - in_.position() > kRingSize)
    throw Violation("a segment's position is outside the ring");
  if (note.kind == Note::kInline) {
    inline_.push_back({note.value, {segment->bytes(), segment}, nullptr});
  } else {
    if ((segment == nullptr) == (their_shelf_ == nullptr)) throw Violation("it sent no shelf, or two");
    if (segment) their_shelf_ = std::make_shared<Shelf>(std::move(segment));
    const auto parcel = std::make_shared<Parcel>(their_shelf_, note.slot, note.length);
    inline_.push_back({note.value, {parcel->bytes(), parcel}, parcel.get()});
  }
  ++inline_received_;
  pending_grew_ = true;
}

size_t Channel::pending_bytes() const {
  size_t total = 0;
  for (const Inline& each : inline_) total += each.piece.bytes.size();
  return total - inline_offset_;
}

void Channel::wake_peer(const RingEnd& end) {
  // A socket that is too full to take this will wake the peer anyway.
  if (end.must_wake()) send_note(socket_, {});
}

size_t Channel::readable() {
  if (!rings_) return 0;
  // In this order: a piece is counted before the bytes that follow it are published.
  const size_t count = in_.available();
  if (const uint64_t sent = in_.theirs->inline_pieces.load(); sent > inline_received_) {
    take_notes();
    if (sent > inline_received_) throw Violation("it counts a segment that it has not sent");
  }
  return inline_.empty() ? count : std::min<size_t>(count, inline_.front().position - in_.position());
}

bool Channel::at_piece() const {
  if (inline_.empty() || inline_.front().position != in_.position()) return false;
  return inline_.front().parcel == nullptr || inline_.front().parcel->full();
}

size_t Channel::read_ring(std::span<uint8_t> out) {
  if (out.size() >= kBulk) bulk_left_ = out.size();
  size_t done = 0;
  for (size_t count = 0; done < std::min(out.size(), kMaxCopy) && (count = readable()) > 0;) {
    const std::span<uint8_t> part = in_.next(std::min({count, out.size() - done, kSlice}));
    if (bulk_left_ > 0)
      bulk_copy(out.data() + done, part.data(), part.size());
    else
      std::memcpy(out.data() + done, part.data(), part.size());
    bulk_left_ -= std::min(bulk_left_, part.size());
    in_.advance(part.size());
    wake_peer(in_);
    done += part.size();
  }
  return done;
}

size_t Channel::read_piece(std::span<uint8_t> out) {
  const std::span<uint8_t> rest = inline_.front().piece.bytes.subspan(inline_offset_);
  if (Parcel* parcel = inline_.front().parcel) parcel->note_copied();
  const size_t count = std::min({rest.size(), out.size(), kMaxCopy});
  // The destination may be another mapping of this very segment.
  if (count > 0) std::memmove(out.data(), rest.data(), count);
  inline_offset_ += count;
  if (count == rest.size()) take_next_piece();
  return count;
}

ssize_t Channel::read(std::span<uint8_t> first, std::span<uint8_t> second) {
  // Looked at first, since all that the peer wrote before it went is in the ring by then.
  const bool gone = peer_gone_;
  pending_grew_ = false;
  if (readable() > 0) {
    const size_t count = read_ring(first);
    return static_cast<ssize_t>(count + (count == first.size() ? read_ring(second) : 0));
  }
  if (!at_piece()) return gone ? kEnd : 0;
  if (!std::exchange(announced_, true) && hands_over_) return kPieceNext;
  return static_cast<ssize_t>(read_piece(first.empty() ? second : first));
}

Piece Channel::take_next_piece() {
  if (!announced_) return {};
  Piece piece = std::move(inline_.front().piece);
  inline_.pop_front();
  announced_ = false;
  inline_offset_ = 0;
  in_.ours->inline_pieces.store(++inline_taken_);
  wake_peer(in_);
  return piece;
}

template <typename Fill>
size_t Channel::write_ring(size_t most, const Fill& fill) {
  size_t done = 0;
  while (done < most) {
    const size_t wanted = std::min(most - done, kSlice);
    const std::span<uint8_t> part = out_.next(std::min(wanted, out_.available(wanted)));
    if (part.empty()) break;
    fill(part, done);
    out_.advance(part.size());
    wake_peer(out_);
    done += part.size();
  }
  return done;
}

ssize_t Channel::write(std::span<const uint8_t> bytes) {
  if (peer_gone_) return kEnd;
  awaiting_takes_ = false;
  const auto fill = [&](std::span<uint8_t> part, size_t done) {
    std::memcpy(part.data(), bytes.data() + done, part.size());
  };
  if (!rings_) return 0;
  out_.rewind_if_empty();
  return static_cast<ssize_t>(write_ring(bytes.size(), fill));
}

bool Channel::announce(Note note, const Segment* segment) {
  note.value = out_.position();
  if (!send_note(socket_, note, segment)) return false;
  out_.ours->inline_pieces.store(++inline_sent_);
  return true;
}

bool Channel::begin_parcel(size_t length) {
  if (!hands_over_ || ring_left_ > 0 || !parcels_.suits(length)) return false;
  if (may_announce() && parcels_.begin(length)) {
    const Note note{Note::kParcel, 0, static_cast<uint32_t>(parcels_.first_slot()),
                    static_cast<uint32_t>(length)};
    if (announce(note, shelf_sent_ ? nullptr : &parcels_.shelf())) return shelf_sent_ = true;
    parcels_.cancel();
  }
  ring_left_ = length;
  return false;
}

size_t Channel::fill_parcel(IOBuf& bytes, size_t most) {
  const std::span<uint8_t> part = parcels_.unfilled().first(std::min(most, parcels_.unfilled().size()));
  const size_t count = bytes.pop_front(bytes.copy_to(part, 0, bulk_copy));
  parcels_.advance(count);
  if (parcels_.unfilled().empty()) wake_peer(out_);
  return count;
}

// Small blocks are published at once, so that the reader does not meet half a frame.
size_t Channel::ring_run(const IOBuf& bytes) const {
  size_t run = bytes.refs().front().length;
  for (const BlockRef& ref : bytes.refs().subspan(1)) {
    if (run >= kSlice || parcels_.suits(ref.length) || ref.block->locate() == nullptr || whole_segment(ref))
      break;
    run += ref.length;
  }
  return run;
}

ssize_t Channel::write(IOBuf& bytes) {
  if (peer_gone_) return kEnd;
  awaiting_takes_ = false;
  const auto fill = [&](std::span<uint8_t> part, size_t /*done*/) {
    const bool bulk = bytes.refs().front().block->size() >= kBulk;
    ring_left_ -= std::min(ring_left_, part.size());
    bytes.pop_front(bytes.copy_to(part, 0, bulk ? bulk_copy_across : nullptr));
  };
  size_t done = 0;
  for (size_t copied = 0; rings_ && !bytes.empty() && copied < kMaxCopy;) {
    const BlockRef& front = bytes.refs().front();
    if (done > 0 && front.block->locate() == nullptr) break;
    if (const std::shared_ptr<Segment> segment = hands_over_ ? whole_segment(front) : nullptr) {
      awaiting_takes_ = !may_announce();
      if (awaiting_takes_) break;
      if (announce({Note::kInline}, segment.get())) {
        done += bytes.pop_front(front.length);
        continue;
      }
    }
    const bool parcel = !parcels_.unfilled().empty() || begin_parcel(front.length);
    const size_t wanted = std::min(parcel ? front.length : ring_run(bytes), kMaxCopy - copied);
    const size_t count = parcel ? fill_parcel(bytes, wanted) : write_ring(wanted, fill);
    done += count;
    copied += count;
    if (count < wanted) break;
  }
  return static_cast<ssize_t>(done);
}

uint64_t Channel::lend(const Segment& segment) {
  if (!rings_ || lent_sent_ - out_.theirs->lent_segments.load() >= kMaxLent) return 0;
  return send_note(socket_, {Note::kLent, lent_sent_ + 1}, &segment) ? ++lent_sent_ : 0;
}

std::shared_ptr<Segment> Channel::claim(uint64_t id) {
  if (!lent_.contains(id)) take_notes();
  auto entry = lent_.extract(id);
  if (entry.empty()) return nullptr;
  in_.ours->lent_segments.store(++lent_taken_);
  return std::move(entry.mapped());
}

int Channel::ready(int events) {
  if (peer_gone_) return events;
  if (!rings_) return 0;
  in_.prefetch();
  const bool reads = (events & kReadable) != 0 && (readable() > 0 || at_piece() || pending_grew_);
  const bool writes =
      (events & kWritable) != 0 &&
      (awaiting_takes_ ? may_announce() : !parcels_.unfilled().empty() || out_.available() > 0);
  return (reads ? kReadable : 0) | (writes ? kWritable : 0);
}

bool Channel::sleep(int events) {
  if (rings_) {
    in_.ours->asleep.store((events & kReadable) != 0 ? 1 : 0);
    out_.ours->asleep.store((events & kWritable) != 0 ? 1 : 0);
  }
  // After saying so, or the peer could publish in between and not wake us.
  if (ready(events) == 0) return true;
  stop_sleeping();
  return false;
}

void Channel::stop_sleeping() {
  if (!rings_) return;
  in_.ours->asleep.store(0);
  out_.ours->asleep.store(0);
}

}  // namespace tensorwire::shm
