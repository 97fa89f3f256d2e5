// How large runs of the stream pass between two ends of our own: from the writer's pool block into the
// reader's, with no copy. It takes a round of notes for each piece:
//
//   writer: offer              when such a run is next in the stream
//   reader: grant, or decline  once it has read up to there, and so knows the place
//   writer: the write, and when that has completed: done, or cancel
//
// The writes have a queue pair of their own. A reader can thus shut one out at any moment, which breaks that
// pair, and the stream goes on. Whatever can fail throws Error.
#pragma once

#include <optional>
#include <span>

#include "rdma/messages.h"

namespace tensorwire::rdma {

// What both halves share with their channel.
struct Path {
  Origin origin;
  CompletionQueue completions;
  Messages messages;
  Route peer;

  explicit Path(const Origin& from);
};

class DirectWriter {
 public:
  explicit DirectWriter(Path& path) : path_(path) {}

  // Whether the range, which starts `position` bytes from the front, is to be offered.
  bool wants(const BlockRef& ref, size_t position) const;
  // Offers the front, which it wants. False if that has to go as messages after all.
  bool offer(const BlockRef& front);
  // Takes the round a step further, and returns how many bytes of `front` have become part of the stream.
  // `front` is what is next now, or null: a sender that gives up may have put something else there.
  size_t advance(const BlockRef* front);
  // How many bytes may go as messages before the front is looked at again.
  size_t must_copy() const { return to_copy_ > 0 ? to_copy_ : SIZE_MAX; }
  void on_copied(size_t count) { to_copy_ -= std::min(to_copy_, count); }
  // Nothing else may be sent during a round. It waits for `advance` unless it waits for the peer.
  bool in_round() const { return state_ != State::kIdle; }
  bool awaits_peer() const { return state_ == State::kOffered || state_ == State::kWriting; }

  void on_note(const Note& note);
  void on_written(const ibv_wc& completion);
  // The card reads no more.
  void stop();

 private:
  enum class State : uint8_t { kIdle, kOffered, kGranted, kWriting, kWritten };

  std::optional<Piece> piece_at(const BlockRef* front) const;
  void write(Piece piece);
  void cancel();

  Path& path_;
  State state_ = State::kIdle;
  // The next bytes, which go as messages whatever they are.
  size_t to_copy_ = 0;
  uint32_t offered_ = 0;
  Note grant_;
  std::optional<Piece> source_;
  // After the source, so that it is destroyed first.
  std::optional<QueuePair> pair_;
  bool connected_ = false;
  uint64_t serial_ = 0;
  unsigned failures_ = 0;
};

class DirectReader {
 public:
  explicit DirectReader(Path& path) : path_(path) {}

  // Whether an offer waits for `answer`, once all before it has been read.
  bool has_offer() const { return offer_ && !round_; }
  // Opens the front of `place` to the peer if `memory` holds it in place, and then returns true.
  bool answer(std::span<uint8_t> place, Holder memory);
  // The next bytes of the stream are those of a round; and they have come, and their key is void.
  bool in_round() const { return round_.has_value(); }
  bool has_bytes() const { return round_ && round_->done && round_->sealed; }
  bool has_whole_run() const { return round_ && round_->done && round_->written; }
  // Whether no message may come, since it would overtake an offered run.
  bool expects_silence() const { return offer_ || (round_ && !round_->done); }
  size_t open_bytes() const { return round_ ? round_->piece.bytes.size() : 0; }
  bool is_place(std::span<uint8_t> place) const;
  // Takes bytes that have come. In their own place that costs nothing.
  size_t read(std::span<uint8_t> out);
  // Once this returns the peer cannot write to the place. True if it has yet to be told.
  bool shut_out();
  void stop();

  void on_note(const Note& note);
  void on_completion(const ibv_wc& completion);

 private:
  // A window opens one range, to one queue pair. It goes first, since it may hold on to that.
  struct Gate {
    QueuePair pair;
    Owned<ibv_mw> window;
    Route route;
  };

  struct Round {
    Piece piece;
    bool granted = false;
    // The card has seen every byte written. On the peer's word alone, it could read back what was there.
    bool written = false;
    bool sealed = false;
    bool done = false;
  };

  void make_gate(const Note& offer);

  Path& path_;
  std::optional<Note> offer_;
  std::optional<Round> round_;
  // After the round, so that it is destroyed first.
  std::optional<Gate> gate_;
  // Counts the gates, whose completions can outlast them.
  uint64_t serial_ = 0;
};

}  // namespace tensorwire::rdma
