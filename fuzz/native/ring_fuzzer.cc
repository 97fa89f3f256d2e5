// Two ends of a shared-memory channel. While both are honest the bytes must arrive as they were written. Once
// the input has scribbled on the shared header or sent control messages of its own, an end may refuse, and
// must do no worse.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cassert>
#include <cstring>
#include <optional>
#include <vector>

#include "shm/channel.h"
#include "shm/control.h"

namespace {

using tensorwire::IOBuf;
using tensorwire::shm::Channel;
using tensorwire::shm::ControlMessage;
using tensorwire::shm::Segment;
using tensorwire::shm::Violation;

constexpr size_t kMaxSteps = 200;
constexpr size_t kMaxBytes = 3 * Channel::kRingSize;

// What the stream holds at each position. Its period is no power of two, so that a lap of the ring shows.
const std::vector<uint8_t>& text() {
  static const std::vector<uint8_t> bytes = [] {
    std::vector<uint8_t> made(2 * kMaxBytes);
    for (size_t index = 0; index < made.size(); ++index) made[index] = static_cast<uint8_t>(index % 251);
    return made;
  }();
  return bytes;
}

class Pair {
 public:
  explicit Pair(FuzzedDataProvider& input) : input_(input) {
    // The rings pass through here on their way, which gives the input its own view of them.
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets_.data()) == 0);
    writer_.emplace(sockets_[0], true);
    rings_ = tensorwire::shm::receive_control_message(sockets_[1])->segment;
    assert(tensorwire::shm::send_control_message(sockets_[0], {ControlMessage::kRings, 0}, rings_.get()));
    reader_.emplace(sockets_[1], false);
    reader_->receive_control();
  }

  ~Pair() {
    for (const int fd : sockets_) close(fd);
  }

  void step() {
    switch (input_.ConsumeIntegralInRange(0, 8)) {
      case 0:
        return queue();
      case 1:
        return write();
      case 2:
        return read();
      case 3:
        return release();
      case 4:
        return wait();
      case 5:
        return scribble();
      case 6:
        return forge();
      case 7:
        return write_bytes();
      default:
        return read();
    }
  }

  void finish() {
    while (honest && !unsent_.empty()) {
      const size_t before = received_;
      write();
      drain();
      assert(received_ > before);
    }
    drain();
    assert(!honest || received_ == queued_);
    writer_.reset();
    reader_.reset();
    while (!kept_.empty()) release();
  }

  bool honest = true;

 private:
  size_t size() {
    return input_.ConsumeIntegralInRange<size_t>(1, size_t{1} << input_.ConsumeIntegralInRange(0, 21));
  }

  uint64_t number() { return input_.ConsumeBool() ? size() - 1 : input_.ConsumeIntegral<uint64_t>(); }

  void queue() {
    const std::span<const uint8_t> bytes(text().data() + queued_, size());
    if (queued_ > kMaxBytes) return;
    queued_ += bytes.size();
    if (input_.ConsumeBool()) return unsent_.append_ref(bytes, nullptr);
    const auto segment = Segment::create(bytes.size());
    std::memcpy(segment->bytes().data(), bytes.data(), bytes.size());
    unsent_.append_ref(segment->bytes(), segment);
  }

  void write() {
    const size_t before = unsent_.size();
    const ssize_t count = writer_->write(unsent_, input_.ConsumeBool());
    assert(count >= 0 && static_cast<size_t>(count) == before - unsent_.size());
  }

  void write_bytes() {
    const std::span<const uint8_t> bytes(text().data() + queued_, size());
    if (queued_ > kMaxBytes || !unsent_.empty()) return;
    const ssize_t count = writer_->write(bytes);
    assert(count >= 0 && static_cast<size_t>(count) <= bytes.size());
    queued_ += static_cast<size_t>(count);
  }

  void accept(std::span<const uint8_t> bytes) {
    assert(!honest || bytes.empty() ||
           std::memcmp(bytes.data(), text().data() + received_, bytes.size()) == 0);
    received_ += bytes.size();
  }

  void keep(const std::shared_ptr<Segment>& segment) {
    kept_.emplace_back(received_, segment);
    accept(segment->bytes());
  }

  // Nothing that was sent later, nor the end of the channel, may have changed it.
  void release() {
    if (kept_.empty()) return;
    const auto chosen = kept_.begin() + input_.ConsumeIntegralInRange<ptrdiff_t>(0, std::ssize(kept_) - 1);
    const std::span<const uint8_t> bytes = chosen->second->bytes();
    assert(!honest || std::memcmp(bytes.data(), text().data() + chosen->first, bytes.size()) == 0);
    kept_.erase(chosen);
  }

  // The buffers are exact, so that ASan sees a copy that runs over.
  bool read_into(size_t first_size, size_t second_size, bool takes) {
    const std::unique_ptr<uint8_t[]> first(new uint8_t[first_size]);
    const std::unique_ptr<uint8_t[]> second(new uint8_t[second_size]);
    const ssize_t result = reader_->read({first.get(), first_size}, {second.get(), second_size});
    if (result == Channel::kSegmentNews && takes && reader_->next_segment_size() > 0)
      keep(reader_->take_next_segment());
    if (result <= 0) return result == Channel::kSegmentNews;
    const auto count = static_cast<size_t>(result);
    assert(count <= first_size + second_size);
    accept({first.get(), std::min(count, first_size)});
    accept({second.get(), count - std::min(count, first_size)});
    return true;
  }

  void read() {
    const size_t first = size() - 1;
    const size_t second = size();
    read_into(first, second, input_.ConsumeBool());
  }

  void drain() {
    while (honest && read_into(1 << 16, 1, true)) {
    }
  }

  void wait() {
    Channel& end = input_.ConsumeBool() ? *reader_ : *writer_;
    const int events = input_.ConsumeIntegralInRange(0, 3);
    end.receive_control();
    assert(end.sleep(events) == (end.ready(events) == 0) || !honest);
  }

  void scribble() {
    honest = false;
    auto* words = reinterpret_cast<uint64_t*>(rings_->bytes().data());
    uint64_t& word = words[input_.ConsumeIntegralInRange(0, 63)];
    word = input_.ConsumeBool() ? input_.ConsumeIntegral<uint64_t>() : word + size() - size();
  }

  void forge() {
    honest = false;
    const size_t length = input_.PickValueInArray({size(), Channel::kSegmentSize});
    const auto segment = input_.ConsumeBool() ? Segment::create(length) : nullptr;
    const ControlMessage message{input_.ConsumeIntegralInRange<uint64_t>(0, 3), number()};
    tensorwire::shm::send_control_message(sockets_[input_.ConsumeBool() ? 1 : 0], message, segment.get());
  }

  FuzzedDataProvider& input_;
  std::array<int, 2> sockets_{};
  std::shared_ptr<Segment> rings_;
  std::optional<Channel> writer_;
  std::optional<Channel> reader_;
  IOBuf unsent_;
  size_t queued_ = 0;
  size_t received_ = 0;
  // Each with its position in the stream.
  std::vector<std::pair<size_t, std::shared_ptr<Segment>>> kept_;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  {
    Pair pair(input);
    try {
      for (size_t steps = 0; steps < kMaxSteps && input.remaining_bytes() > 0; ++steps) pair.step();
      pair.finish();
    } catch (const Violation&) {
      assert(!pair.honest);
    }
  }
  assert(Segment::mapped_bytes() == 0 && tensorwire::Block::live_count() == 0);
  return 0;
}
