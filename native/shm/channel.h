#pragma once

#include <sys/types.h>

#include <deque>
#include <memory>
#include <span>

#include "core/iobuf.h"
#include "shm/control.h"
#include "shm/ring.h"

namespace tensorwire::shm {

// The segment that `ref` covers, if it covers one whole.
std::shared_ptr<Segment> whole_segment(const BlockRef& ref);

// One end of a byte stream in both directions: two rings in one segment, and a socket that it does not own.
// It never blocks. Whatever looks at the peer's doings can throw Violation, after which the channel must be
// dropped.
class Channel {
 public:
  // More than a core's own cache, so that the writer does not have to take lines back from the reader's.
  static constexpr size_t kRingSize = size_t{4} << 20;
  static constexpr size_t kHeaderSize = 4096;
  static constexpr size_t kSegmentSize = kHeaderSize + 2 * kRingSize;
  // How many segments may be on their way.
  static constexpr uint64_t kMaxSegments = 64;

  static constexpr int kReadable = 1;
  static constexpr int kWritable = 2;
  static constexpr ssize_t kEnd = -1;
  static constexpr ssize_t kSegmentNews = -2;

  // The end that `connects` makes the rings. The other has none until they have come.
  Channel(int socket, bool connects);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // The sizes of the segments that have come and not been read, added up.
  size_t pending_bytes() const;
  // How many of the bytes written, at least, a peer that has gone left unread.
  size_t unread_bytes() const { return peer_gone_ && rings_ ? kRingSize - out_.available() : 0; }

  // Fills `first` and then `second`, and returns the count; or kEnd. It returns kSegmentNews once when
  // segments have come, and once before each: that one can then be taken, and otherwise is read like any
  // other bytes.
  ssize_t read(std::span<uint8_t> first, std::span<uint8_t> second);
  size_t next_segment_size() const {
    return announced_ && segment_offset_ == 0 ? pending_.front().segment->bytes().size() : 0;
  }
  // Null if none is next.
  std::shared_ptr<Segment> take_next_segment();

  // Pops what it writes. With `shares`, a reference to a whole segment is never copied. Returns the count,
  // or kEnd. It stops short of a block that it cannot read, and throws only when that block is at the front.
  ssize_t write(IOBuf& bytes, bool shares);
  // Copies what fits before the end of the ring. Returns the count, or kEnd.
  ssize_t write(std::span<const uint8_t> bytes);

  // Takes the control messages that have come. Call it when the socket is readable.
  void receive_control();
  bool peer_gone() const { return peer_gone_; }
  // Which of `events` hold.
  int ready(int events);
  // Asks to be woken through the socket. False if one of `events` holds already.
  bool sleep(int events);
  void stop_sleeping();

 private:
  struct PendingSegment {
    uint64_t position;
    std::shared_ptr<Segment> segment;
  };

  void attach(std::shared_ptr<Segment> rings, bool connected);
  void wake_peer(const RingEnd& end);
  void queue_segment(uint64_t position, std::shared_ptr<Segment> segment);
  // Ring bytes before the next segment.
  size_t readable();
  bool at_segment() const { return !pending_.empty() && pending_.front().position == in_.position(); }
  size_t read_ring(std::span<uint8_t> out);
  size_t read_segment(std::span<uint8_t> out);
  bool may_announce() const { return segments_sent_ - out_.theirs->segments.load() < kMaxSegments; }
  // Tells the reader of a segment at the ring's present position. False if the socket did not take that.
  bool announce(const Segment& segment);
  size_t write_ring(IOBuf& bytes, size_t most);

  int socket_;
  bool peer_gone_ = false;
  std::shared_ptr<Segment> rings_;

  // Reading.
  RingEnd in_;
  std::deque<PendingSegment> pending_;
  // What is still to come of a large destination.
  size_t bulk_left_ = 0;
  size_t segment_offset_ = 0;
  uint64_t segments_received_ = 0;
  uint64_t segments_taken_ = 0;
  bool announced_ = false;
  bool pending_grew_ = false;

  // Writing.
  // The last write stopped because too many segments are on their way.
  bool awaiting_reader_ = false;
  RingEnd out_;
  uint64_t segments_sent_ = 0;
};

}  // namespace tensorwire::shm
