#include "rdma/direct.h"

#include <algorithm>
#include <cstring>

#include "core/mappings.h"

namespace tensorwire::rdma {
namespace {

// A round takes two round trips, which a shorter run is not worth.
constexpr size_t kLeastOffer = kOverlap;
// Once it has begun, finishing it is worth less.
constexpr size_t kLeastGrant = size_t{32} << 10;
// Writes that fail in a row before a link keeps to messages.
constexpr unsigned kMaxFailures = 3;
constexpr uint32_t kMaxNumber = 0xffffff;
// Every send and receive, and a few for each of the two halves here.
constexpr int kCompletions = 2 * Messages::kSlots + 32;

[[noreturn]] void out_of_turn(const Note& note) {
  throw Error("the peer sent a note of kind " + std::to_string(note.kind) + " out of turn");
}

void check_range(const char* field, uint64_t value, uint64_t least, uint64_t most) {
  if (value >= least && value <= most) return;
  throw Error(std::string(field) + " is " + std::to_string(value) + "; it must be from " +
              std::to_string(least) + " to " + std::to_string(most));
}

uint32_t at_most_32_bits(uint64_t count) {
  return static_cast<uint32_t>(std::min<uint64_t>(count, UINT32_MAX));
}

}  // namespace

Path::Path(const Origin& from)
    : origin(from), completions(*from.device, kCompletions), messages(from, completions) {}

bool DirectWriter::wants(const BlockRef& ref, size_t position) const {
  return ref.length >= kLeastOffer && position >= to_copy_ && path_.messages.peer_takes_notes() &&
         failures_ < kMaxFailures && ref.block->stays() && !mappings::containing(ref.data()).empty();
}

std::optional<Piece> DirectWriter::piece_at(const BlockRef* front) const {
  if (front == nullptr || !front->block->stays()) return std::nullopt;
  return piece_of(*path_.origin.device, {front->data(), front->length}, front->block);
}

bool DirectWriter::offer(const BlockRef& front) {
  const std::optional<Piece> piece = piece_at(&front);
  try {
    if (piece && !pair_) pair_.emplace(path_.origin, path_.completions, 1, 1);
  } catch (const Error&) {
    ++failures_;
  }
  if (!piece || !pair_) {
    to_copy_ = std::min(front.length, kStride);
    return false;
  }
  offered_ = std::min(at_most_32_bits(piece->bytes.size()), path_.origin.attributes.max_msg_sz);
  path_.messages.send({.kind = Note::kOffer,
                       .queue_pair = pair_->number(),
                       .mtu = path_.origin.attributes.active_mtu,
                       .size = offered_,
                       .total = front.length});
  state_ = State::kOffered;
  return true;
}

size_t DirectWriter::advance(const BlockRef* front) {
  if (state_ == State::kGranted) {
    std::optional<Piece> piece = piece_at(front);
    if (piece && piece->bytes.size() >= grant_.size)
      write(std::move(*piece));
    else
      cancel();
  } else if (state_ == State::kWritten && source_) {
    // Memory that is no longer next may have been changed while the card read it.
    if (front == nullptr || front->block != source_->memory || front->data() != source_->bytes.data() ||
        front->length < grant_.size) {
      cancel();
      return 0;
    }
    path_.messages.send({.kind = Note::kDone});
    source_.reset();
    state_ = State::kIdle;
    return grant_.size;
  }
  return 0;
}

void DirectWriter::write(Piece piece) {
  if (!pair_) return;
  if (!connected_) {
    pair_->connect({path_.peer.gid, path_.peer.lid, grant_.queue_pair, grant_.first_packet, grant_.mtu});
    connected_ = true;
  }
  ibv_sge part{reinterpret_cast<uintptr_t>(piece.bytes.data()), grant_.size, piece.registration->lkey};
  ibv_send_wr request{};
  request.wr_id = id_of(Work::kWrite, ++serial_);
  request.sg_list = &part;
  request.num_sge = 1;
  request.opcode = kWriteWithImmediate;
  request.send_flags = kSignalled;
  request.wr.rdma = {grant_.address, grant_.key};
  source_ = std::move(piece);
  state_ = State::kWriting;
  pair_->send(request);
}

// The reader drops its gate on hearing this, so the next grant names a new one.
void DirectWriter::cancel() {
  if (connected_ && pair_) pair_->reset();
  connected_ = false;
  source_.reset();
  state_ = State::kIdle;
  to_copy_ = grant_.size;
  path_.messages.send({.kind = Note::kCancel});
}

void DirectWriter::on_note(const Note& note) {
  if (note.kind == Note::kRevoke) {
    // It may have crossed the end of its round.
    if (in_round() && state_ != State::kOffered) cancel();
    return;
  }
  if (state_ != State::kOffered || !pair_) out_of_turn(note);
  if (note.kind == Note::kDecline) {
    check_range("the size that was declined", note.size, 1, UINT32_MAX);
    to_copy_ = note.size;
    state_ = State::kIdle;
    return;
  }
  check_range("a grant's size", note.size, 1, offered_);
  check_range("a grant's MTU", note.mtu, kMtu256, path_.origin.attributes.active_mtu);
  check_range("a grant's queue pair", note.queue_pair, 0, kMaxNumber);
  check_range("a grant's first packet", note.first_packet, 0, kMaxNumber);
  if (connected_ && (note.queue_pair != grant_.queue_pair || note.first_packet != grant_.first_packet)) {
    pair_->reset();
    connected_ = false;
  }
  grant_ = note;
  state_ = State::kGranted;
}

void DirectWriter::on_written(const ibv_wc& completion) {
  if (state_ != State::kWriting || serial_of(completion) != serial_) return;
  failures_ = completion.status == kSuccess ? 0 : failures_ + 1;
  if (failures_ > 0) return cancel();
  state_ = State::kWritten;
}

void DirectWriter::stop() {
  pair_.reset();
  source_.reset();
  state_ = State::kIdle;
}

void DirectReader::make_gate(const Note& offer) {
  const Device& device = *path_.origin.device;
  const ibv_context_ops& operations = device.context->ops;
  if (operations.alloc_mw == nullptr) return;
  try {
    // Packets that were meant for an earlier gate with the same number then count as strays.
    const auto first_packet = static_cast<uint32_t>(++serial_ * 0x9e3779) & kMaxNumber;
    const Route route{path_.peer.gid, path_.peer.lid, offer.queue_pair, first_packet,
                      std::min(offer.mtu, path_.origin.attributes.active_mtu)};
    QueuePair pair(path_.origin, path_.completions, 4, 1, kRemoteWrite);
    pair.connect(route);
    Owned<ibv_mw> window(
        checked("allocate a window", operations.alloc_mw(device.domain, kWindowOfOneQueuePair)),
        operations.dealloc_mw);
    gate_ = Gate{std::move(pair), std::move(window), route};
  } catch (const Error&) {
    // With no gate the offer is declined, and its bytes come as messages.
    return;
  }
}

bool DirectReader::answer(std::span<uint8_t> place, Holder memory) {
  if (!offer_) return false;
  const Note offer = *offer_;
  place = place.first(std::min<uint64_t>(place.size(), offer.total));
  std::optional<Piece> piece;
  if (memory && place.size() >= kLeastGrant) piece = piece_of(*path_.origin.device, place, std::move(memory));
  if (piece && !gate_) make_gate(offer);
  if (!piece || !gate_) {
    // With no place the bytes are being dropped, or gathered.
    const uint64_t size =
        std::min<uint64_t>(offer.total, place.empty() ? kStride : std::max(place.size(), kLeastOffer));
    path_.messages.send({.kind = Note::kDecline, .size = at_most_32_bits(size)});
    offer_.reset();
    return false;
  }
  piece->bytes = piece->bytes.first(std::min<size_t>(piece->bytes.size(), offer.size));
  // Only a key's lowest byte is ours to choose.
  const uint32_t key = (gate_->window->rkey & ~0xffU) | ((gate_->window->rkey + 1) & 0xffU);
  ibv_send_wr request{};
  request.wr_id = id_of(Work::kBind, serial_);
  request.opcode = kBindWindow;
  request.send_flags = kSignalled;
  request.bind_mw = {gate_->window.get(),
                     key,
                     {piece->registration.get(), reinterpret_cast<uintptr_t>(piece->bytes.data()),
                      piece->bytes.size(), kRemoteWrite}};
  round_ = Round{std::move(*piece)};
  gate_->pair.receive(id_of(Work::kArrival, serial_), nullptr);
  gate_->pair.send(request);
  // The library leaves this to us, and names the window by it in the next bind.
  gate_->window->rkey = key;
  return true;
}

bool DirectReader::is_place(std::span<uint8_t> place) const {
  return round_ && place.data() == round_->piece.bytes.data() && place.size() >= round_->piece.bytes.size();
}

size_t DirectReader::read(std::span<uint8_t> out) {
  if (!round_ || out.empty()) return 0;
  std::span<uint8_t>& bytes = round_->piece.bytes;
  const size_t count = std::min(out.size(), bytes.size());
  if (out.data() == bytes.data()) {
    if (!round_->written) throw Error("the peer claims to have written to a place that was closed to it");
  } else if (round_->written) {
    // The place was given up, but a checksum may cover the bytes that it was to get.
    std::memmove(out.data(), bytes.data(), count);
  } else {
    std::memset(out.data(), 0, count);
  }
  bytes = bytes.subspan(count);
  if (bytes.empty()) round_.reset();
  return count;
}

bool DirectReader::shut_out() {
  if (!round_ || round_->sealed) return false;
  gate_.reset();
  round_->sealed = true;
  if (round_->granted) return !round_->done;
  round_.reset();
  return false;
}

void DirectReader::stop() {
  gate_.reset();
  round_.reset();
  offer_.reset();
}

void DirectReader::on_note(const Note& note) {
  if (note.kind == Note::kOffer) {
    if (expects_silence()) out_of_turn(note);
    check_range("an offer's size", note.size, 1, note.total);
    check_range("an offer's MTU", note.mtu, kMtu256, UINT8_MAX);
    check_range("an offer's queue pair", note.queue_pair, 0, kMaxNumber);
    offer_ = note;
    return;
  }
  if (!round_ || !round_->granted || round_->done) out_of_turn(note);
  if (note.kind == Note::kCancel) return stop();
  round_->done = true;
}

void DirectReader::on_completion(const ibv_wc& completion) {
  if (!gate_ || serial_of(completion) != serial_) return;
  const Work work = work_of(completion);
  check(work == Work::kArrival ? "the peer's write" : "a change to a window", completion);
  if (!round_) return;
  const std::span<uint8_t> bytes = round_->piece.bytes;
  if (work == Work::kBind) {
    path_.messages.send({.kind = Note::kGrant,
                         .queue_pair = gate_->pair.number(),
                         .first_packet = gate_->route.first_packet,
                         .mtu = gate_->route.mtu,
                         .key = gate_->window->rkey,
                         .size = static_cast<uint32_t>(bytes.size()),
                         .address = reinterpret_cast<uintptr_t>(bytes.data())});
    round_->granted = true;
    offer_.reset();
  } else if (work == Work::kArrival) {
    if (completion.opcode != kReceivedWrite || !round_->granted) throw Error("the peer wrote out of turn");
    // The window is just as long, so such a write has covered it.
    check_range("the size of the peer's write", completion.byte_len, bytes.size(), bytes.size());
    round_->written = true;
    ibv_send_wr request{};
    request.wr_id = id_of(Work::kSeal, serial_);
    request.opcode = kInvalidate;
    request.send_flags = kSignalled;
    request.invalidate_rkey = gate_->window->rkey;
    gate_->pair.send(request);
  } else {
    round_->sealed = true;
  }
}

}  // namespace tensorwire::rdma
