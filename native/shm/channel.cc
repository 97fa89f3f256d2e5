#include "shm/channel.h"

#include <cstring>
#include <utility>

#include "core/bulk_copy.h"

namespace tensorwire::shm {
namespace {

// Progress is published this often, so that both ends copy at once.
constexpr size_t kSlice = size_t{128} << 10;
// Only these go back to the start of the ring, whose lines the reader may still have.
constexpr size_t kSmallWrite = size_t{32} << 10;
// What one call may copy before the event loop gets a turn.
constexpr size_t kMaxCopy = size_t{8} << 20;
// A tensor this large would not stay in the cache.
constexpr size_t kBulk = size_t{4} << 20;
// More than an honest peer can have sent. A flood is taken a batch at a time.
constexpr int kMaxControlMessages = 512;

// How many bytes at the front go through the ring together, so that the reader does not meet half a frame.
size_t ring_run(const IOBuf& bytes) {
  size_t run = bytes.refs().front().length;
  for (const BlockRef& ref : bytes.refs().subspan(1)) {
    if (run >= kSlice || ref.block->locate() == nullptr || whole_segment(ref)) break;
    run += ref.length;
  }
  return run;
}

}  // namespace

std::shared_ptr<Segment> whole_segment(const BlockRef& ref) {
  const auto* held = dynamic_cast<const HeldBlock*>(ref.block.get());
  return held != nullptr ? Segment::covering({ref.data(), ref.length}) : nullptr;
}

Channel::Channel(int socket, bool connects) : socket_(socket) {
  if (!connects) return;
  attach(Segment::create(kSegmentSize), true);
  peer_gone_ = !send_control_message(socket_, {ControlMessage::kRings, 0}, rings_.get());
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

void Channel::receive_control() {
  for (int count = 0; count < kMaxControlMessages && !peer_gone_; ++count) {
    std::optional<Received> received = receive_control_message(socket_);
    if (!received) return;
    auto& [closed, message, segment] = *received;
    if (closed) {
      peer_gone_ = true;
    } else if (message.kind == ControlMessage::kRings && segment) {
      attach(std::move(segment), false);
    } else if (message.kind == ControlMessage::kSegment && segment && rings_ &&
               pending_.size() < kMaxSegments) {
      queue_segment(message.value, std::move(segment));
    } else if (message.kind != ControlMessage::kWake || segment) {
      throw Violation("it sent a control message that is unknown, or one segment too many");
    }
  }
}

void Channel::queue_segment(uint64_t position, std::shared_ptr<Segment> segment) {
  const uint64_t least = pending_.empty() ? in_.position() : pending_.back().position;
  if (position < least || position - in_.position() > kRingSize)
    throw Violation("a segment's position is outside the ring");
  pending_.push_back({position, std::move(segment)});
  ++segments_received_;
  pending_grew_ = true;
}

size_t Channel::pending_bytes() const {
  size_t total = 0;
  for (const PendingSegment& each : pending_) total += each.segment->bytes().size();
  return total - segment_offset_;
}

void Channel::wake_peer(const RingEnd& end) {
  // A socket that is too full to take this will wake the peer anyway.
  if (end.must_wake()) send_control_message(socket_, {});
}

size_t Channel::readable() {
  if (!rings_) return 0;
  // In this order: a segment is counted before the bytes that follow it are published.
  const size_t count = in_.available();
  if (const uint64_t sent = in_.theirs->segments.load(); sent > segments_received_) {
    receive_control();
    if (sent > segments_received_) throw Violation("it counts a segment that it has not sent");
  }
  return pending_.empty() ? count : std::min<size_t>(count, pending_.front().position - in_.position());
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

size_t Channel::read_segment(std::span<uint8_t> out) {
  const std::span<uint8_t> rest = pending_.front().segment->bytes().subspan(segment_offset_);
  const size_t count = std::min({rest.size(), out.size(), kMaxCopy});
  // The destination may be another mapping of this very segment.
  if (count > 0) std::memmove(out.data(), rest.data(), count);
  segment_offset_ += count;
  if (count == rest.size()) take_next_segment();
  return count;
}

ssize_t Channel::read(std::span<uint8_t> first, std::span<uint8_t> second) {
  // Looked at first, since all that the peer wrote before it went is in the ring by then.
  const bool gone = peer_gone_;
  if (std::exchange(pending_grew_, false)) return kSegmentNews;
  if (readable() > 0) {
    const size_t count = read_ring(first);
    return static_cast<ssize_t>(count + (count == first.size() ? read_ring(second) : 0));
  }
  if (!at_segment()) return gone ? kEnd : 0;
  if (!std::exchange(announced_, true)) return kSegmentNews;
  return static_cast<ssize_t>(read_segment(first.empty() ? second : first));
}

std::shared_ptr<Segment> Channel::take_next_segment() {
  if (!announced_) return {};
  std::shared_ptr<Segment> segment = std::move(pending_.front().segment);
  pending_.pop_front();
  announced_ = false;
  segment_offset_ = 0;
  in_.ours->segments.store(++segments_taken_);
  wake_peer(in_);
  return segment;
}

size_t Channel::write_ring(IOBuf& bytes, size_t most) {
  size_t done = 0;
  while (done < most) {
    const size_t wanted = std::min(most - done, kSlice);
    const std::span<uint8_t> part = out_.next(std::min(wanted, out_.available(wanted)));
    if (part.empty()) break;
    const bool bulk = bytes.refs().front().block->size() >= kBulk;
    bytes.pop_front(bytes.copy_to(part, 0, bulk ? bulk_copy_across : nullptr));
    out_.advance(part.size());
    wake_peer(out_);
    done += part.size();
  }
  return done;
}

ssize_t Channel::write(std::span<const uint8_t> bytes) {
  if (peer_gone_) return kEnd;
  if (!rings_ || bytes.empty()) return 0;
  out_.rewind_if_empty();
  const std::span<uint8_t> part = out_.next(std::min(bytes.size(), out_.available(bytes.size())));
  std::memcpy(part.data(), bytes.data(), part.size());
  out_.advance(part.size());
  wake_peer(out_);
  return static_cast<ssize_t>(part.size());
}

bool Channel::announce(const Segment& segment) {
  if (!send_control_message(socket_, {ControlMessage::kSegment, out_.position()}, &segment)) return false;
  out_.ours->segments.store(++segments_sent_);
  return true;
}

ssize_t Channel::write(IOBuf& bytes, bool shares) {
  if (peer_gone_) return kEnd;
  awaiting_reader_ = false;
  if (rings_ && bytes.size() < kSmallWrite) out_.rewind_if_empty();
  size_t done = 0;
  for (size_t copied = 0; rings_ && !bytes.empty() && copied < kMaxCopy;) {
    const BlockRef& front = bytes.refs().front();
    if (done > 0 && front.block->locate() == nullptr) break;
    if (const std::shared_ptr<Segment> segment = shares ? whole_segment(front) : nullptr) {
      awaiting_reader_ = !may_announce();
      if (awaiting_reader_) break;
      if (!announce(*segment)) return done > 0 ? static_cast<ssize_t>(done) : kEnd;
      done += bytes.pop_front(front.length);
      continue;
    }
    const size_t wanted = std::min(ring_run(bytes), kMaxCopy - copied);
    const size_t count = write_ring(bytes, wanted);
    done += count;
    copied += count;
    if (count < wanted) break;
  }
  return static_cast<ssize_t>(done);
}

int Channel::ready(int events) {
  if (peer_gone_) return events;
  if (!rings_) return 0;
  in_.prefetch();
  const bool reads = (events & kReadable) != 0 && (readable() > 0 || at_segment() || pending_grew_);
  const bool writes = (events & kWritable) != 0 && (awaiting_reader_ ? may_announce() : out_.available() > 0);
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
