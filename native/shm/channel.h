#pragma once

#include <sys/types.h>

#include <deque>
#include <memory>
#include <span>

#include "core/iobuf.h"
#include "shm/control.h"
#include "shm/ring.h"
#include "shm/slab.h"

namespace tensorwire::shm {

// The segment that `ref` covers, if it covers one whole.
std::shared_ptr<Segment> whole_segment(const BlockRef& ref);

// Bytes of the stream that came whole in shared memory: a segment or an extent.
struct Region {
  std::span<uint8_t> bytes;
  Holder memory;
};

// One end of a byte stream in both directions: two rings in one segment, and a socket that it does not own.
// It never blocks. Whatever looks at the peer's doings can throw Violation, after which the channel must be
// dropped.
class Channel {
 public:
  // More than a core's own cache, so that the writer does not have to take lines back from the reader's.
  static constexpr size_t kRingSize = size_t{4} << 20;
  static constexpr size_t kHeaderSize = 4096;
  static constexpr size_t kSegmentSize = kHeaderSize + 2 * kRingSize;
  // How many regions may be on their way.
  static constexpr uint64_t kMaxRegions = 64;

  static constexpr int kReadable = 1;
  static constexpr int kWritable = 2;
  static constexpr ssize_t kEnd = -1;
  static constexpr ssize_t kRegionNews = -2;

  // The end that `connects` makes the rings. The other has none until they have come.
  Channel(int socket, bool connects, SlabPolicy policy = {});
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // The sizes of the regions that have come and not been read, added up.
  size_t pending_bytes() const;
  // How many of the bytes written, at least, a peer that has gone left unread.
  size_t unread_bytes() const { return peer_gone_ && rings_ ? kRingSize - out_.available() : 0; }

  // Fills `first` and then `second`, and returns the count; or kEnd. It returns kRegionNews once when regions
  // have come, and once before each: that one can then be taken, and otherwise is read like any other bytes.
  ssize_t read(std::span<uint8_t> first, std::span<uint8_t> second);
  size_t next_region_size() const {
    return announced_ && region_offset_ == 0 ? pending_.front().region.bytes.size() : 0;
  }
  // It has no memory if none is next.
  Region take_next_region();

  // Pops what it writes. With `shares`, a reference to a whole segment is never copied, and another large one
  // may go as an extent. Returns the count, or kEnd. It stops short of a block that it cannot read, and
  // throws only when that block is at the front.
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
  struct PendingRegion {
    uint64_t position;
    Region region;
    Extent* extent;  // What `region` holds, unless that is a segment.
  };

  void attach(std::shared_ptr<Segment> rings, bool connected);
  void wake_peer(const RingEnd& end);
  void queue_region(const ControlMessage& message, std::shared_ptr<Segment> segment);
  // Ring bytes before the next region.
  size_t readable();
  bool at_region() const;
  size_t read_ring(std::span<uint8_t> out);
  size_t read_region(std::span<uint8_t> out);
  bool may_announce() const { return regions_sent_ - out_.theirs->regions.load() < kMaxRegions; }
  // Tells the reader of a region at the ring's present position. False if the socket did not take that.
  bool announce(ControlMessage message, const Segment* segment);
  bool begin_extent(size_t length);
  size_t fill_extent(IOBuf& bytes, size_t most);
  // How many bytes at the front go through the ring together.
  size_t ring_run(const IOBuf& bytes) const;
  size_t write_ring(IOBuf& bytes, size_t most);

  int socket_;
  bool peer_gone_ = false;
  std::shared_ptr<Segment> rings_;

  // Reading.
  RingEnd in_;
  std::deque<PendingRegion> pending_;
  std::shared_ptr<Slab> their_slab_;
  // What is still to come of a large destination.
  size_t bulk_left_ = 0;
  size_t region_offset_ = 0;
  uint64_t regions_received_ = 0;
  uint64_t regions_taken_ = 0;
  bool announced_ = false;
  bool pending_grew_ = false;

  // Writing.
  bool slab_sent_ = false;
  // The last write stopped because too many regions are on their way.
  bool awaiting_reader_ = false;
  RingEnd out_;
  SlabWriter slab_writer_;
  // What is left of a reference that has begun to go through the ring.
  size_t ring_left_ = 0;
  uint64_t regions_sent_ = 0;
};

}  // namespace tensorwire::shm
