#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "core/iobuf.h"
#include "shm/notes.h"
#include "shm/parcels.h"
#include "shm/ring.h"

namespace tensorwire::shm {

// The segment that `ref` covers, if it covers one whole.
std::shared_ptr<Segment> whole_segment(const BlockRef& ref);

// Segments that have come beside the stream, by id.
using LentSegments = std::map<uint64_t, std::shared_ptr<Segment>>;

// Bytes of the stream that came whole in shared memory: a segment or a parcel.
struct Piece {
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
  // How many pieces may be on their way, and how many segments beside the stream.
  static constexpr uint64_t kMaxInline = 64;
  static constexpr uint64_t kMaxLent = 128;

  static constexpr int kReadable = 1;
  static constexpr int kWritable = 2;
  static constexpr ssize_t kEnd = -1;
  static constexpr ssize_t kPieceNext = -2;

  // The end that `connects` makes the rings. The other has none until they have come.
  Channel(int socket, bool connects, ParcelPolicy policy = {});
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // From now on all bytes are copied, in both directions: none is passed or offered as a piece.
  void copy_everything() { hands_over_ = false; }
  // The sizes of the pieces that have come and not been read, added up. When that grows, the channel is
  // readable until the next read, so that the reader gets to ask.
  size_t pending_bytes() const;
  // How many of the bytes written, at least, a peer that has gone left unread.
  size_t unread_bytes() const { return peer_gone_ && rings_ ? kRingSize - out_.available() : 0; }

  // Fills `first` and then `second`, and returns the count; or kEnd. Once before each piece it returns
  // kPieceNext: that can then be taken, and otherwise is read like any other bytes.
  ssize_t read(std::span<uint8_t> first, std::span<uint8_t> second);
  size_t next_piece_size() const {
    return announced_ && inline_offset_ == 0 ? inline_.front().piece.bytes.size() : 0;
  }
  // It has no memory if none is next.
  Piece take_next_piece();

  // Pops what it writes. A reference to a whole segment is passed and not copied, and another large one may
  // go as a parcel. Returns the count, or kEnd. It stops short of a block that it cannot read, and throws
  // only when that block is at the front.
  ssize_t write(IOBuf& bytes);
  // Copies what there is room for. Returns the count, or kEnd.
  ssize_t write(std::span<const uint8_t> bytes);

  // Passes a segment beside the stream, and returns its id; or 0 if too many are on their way.
  uint64_t lend(const Segment& segment);
  std::shared_ptr<Segment> claim(uint64_t id);
  // For a channel that is about to be dropped: the messages that name these may have yet to be read.
  LentSegments take_unclaimed() {
    take_notes();
    return std::exchange(lent_, {});
  }

  // Takes the notes that have come. Call it when the socket is readable.
  void take_notes();
  bool peer_gone() const { return peer_gone_; }
  // Which of `events` hold.
  int ready(int events);
  // Asks to be woken through the socket. False if one of `events` holds already.
  bool sleep(int events);
  void stop_sleeping();

 private:
  struct Inline {
    uint64_t position;
    Piece piece;
    Parcel* parcel;  // What `piece` holds, unless that is a segment.
  };

  void attach(std::shared_ptr<Segment> rings, bool connected);
  void wake_peer(const RingEnd& end);
  void take_piece(const Note& note, std::shared_ptr<Segment> segment);
  // Ring bytes before the next piece.
  size_t readable();
  bool at_piece() const;
  size_t read_ring(std::span<uint8_t> out);
  size_t read_piece(std::span<uint8_t> out);
  bool may_announce() const { return inline_sent_ - out_.theirs->inline_pieces.load() < kMaxInline; }
  // Tells the reader of a piece at the ring's present position. False if the socket did not take that.
  bool announce(Note note, const Segment* segment);
  bool begin_parcel(size_t length);
  size_t fill_parcel(IOBuf& bytes, size_t most);
  // How many bytes at the front go through the ring together.
  size_t ring_run(const IOBuf& bytes) const;
  // `fill(part, done)` writes the whole of each part, which follows `done` earlier bytes.
  template <typename Fill>
  size_t write_ring(size_t most, const Fill& fill);

  int socket_;
  bool peer_gone_ = false;
  bool hands_over_ = true;
  std::shared_ptr<Segment> rings_;

  // Reading.
  RingEnd in_;
  std::deque<Inline> inline_;
  LentSegments lent_;
  std::shared_ptr<Shelf> their_shelf_;
  // What is still to come of a large destination.
  size_t bulk_left_ = 0;
  size_t inline_offset_ = 0;
  uint64_t inline_received_ = 0;
  uint64_t inline_taken_ = 0;
  uint64_t lent_taken_ = 0;
  bool announced_ = false;
  bool pending_grew_ = false;

  // Writing.
  bool shelf_sent_ = false;
  // The last write stopped because too many pieces are on their way.
  bool awaiting_takes_ = false;
  RingEnd out_;
  ParcelWriter parcels_;
  // What is left of a reference that has begun to go through the ring.
  size_t ring_left_ = 0;
  uint64_t inline_sent_ = 0;
  uint64_t lent_sent_ = 0;
};

}  // namespace tensorwire::shm
