// Three IOBufs under operations that the input chooses, each beside a string that it must equal after every
// step.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cassert>
#include <cerrno>
#include <cstring>
#include <string>

#include "core/error.h"
#include "core/iobuf.h"

namespace {

using tensorwire::IOBuf;

constexpr size_t kMaxSteps = 100;
constexpr size_t kMaxBytes = 200'000;

std::span<uint8_t> bytes_of(std::string& text) {
  return {reinterpret_cast<uint8_t*>(text.data()), text.size()};
}

// Memory that its owner can take away, as JavaScript does with a transfer.
class Revocable final : public tensorwire::BorrowedBlock {
 public:
  explicit Revocable(size_t size) : BorrowedBlock(size), bytes_(new uint8_t[size]()) {}
  uint8_t* locate() const override { return bytes_.get(); }
  void revoke() { bytes_.reset(); }

 private:
  std::unique_ptr<uint8_t[]> bytes_;
};

struct Subject {
  IOBuf buf;
  std::string model;

  std::string range(size_t position, size_t count) const {
    return model.substr(std::min(position, model.size()), count);
  }

  std::string take(size_t count) {
    std::string front = range(0, count);
    model.erase(0, count);
    return front;
  }

  void check() const {
    std::string_view rest = model;
    for (const tensorwire::BlockRef& ref : buf.refs()) {
      assert(ref.length > 0 && ref.length <= rest.size() && ref.offset + ref.length <= ref.block->size());
      assert(std::memcmp(ref.data(), rest.data(), ref.length) == 0);
      rest.remove_prefix(ref.length);
    }
    assert(rest.empty() && buf.size() == model.size() && buf.intact() && buf.host_prefix() == model.size());
  }
};

class Machine {
 public:
  explicit Machine(FuzzedDataProvider& input) : input_(input) {
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets_.data()) == 0);
  }

  ~Machine() {
    for (const int fd : sockets_) close(fd);
  }

  void step() {
    const size_t first = below(3);
    Subject& one = subjects_[first];
    Subject& other = subjects_[(first + 1 + below(2)) % 3];
    using Operation = void (Machine::*)(Subject&, Subject&);
    static constexpr std::array<Operation, 5> kOperations{&Machine::grow, &Machine::shrink, &Machine::inspect,
                                                          &Machine::transfer, &Machine::revoke};
    (this->*kOperations[below(kOperations.size())])(one, other);
    for (Subject& subject : subjects_) {
      subject.check();
      if (subject.model.size() <= kMaxBytes) continue;
      subject.buf.clear();
      subject.model.clear();
    }
  }

 private:
  size_t below(size_t bound) { return input_.ConsumeIntegralInRange<size_t>(0, bound - 1); }
  size_t size() { return below(size_t{2} << below(17)); }
  // For what is clamped, where a sum could wrap.
  size_t count() { return below(8) == 7 ? SIZE_MAX - below(4) : size(); }

  std::string text() {
    std::string made = input_.ConsumeBytesAsString(below(8));
    if (made.empty() || below(4) != 3) return made;
    const size_t length = size();
    while (made.size() < length) made += made;
    return made.substr(0, length);
  }

  void grow(Subject& one, Subject& other) {
    // Only the holder keeps these bytes, so letting go of it early is a use after free.
    const auto fresh = std::make_shared<std::string>(text());
    const size_t kind = below(5);
    if (kind == 0) {
      one.buf.append_copy(bytes_of(*fresh));
    } else if (kind == 1) {
      one.buf.append_ref(bytes_of(*fresh), fresh);
    } else if (kind == 2) {
      const Subject& source = input_.ConsumeBool() ? one : other;
      const std::array<size_t, 2> range{count(), count()};
      *fresh = source.range(range[0], range[1]);
      one.buf.append_shared(source.buf, range[0], range[1]);
    } else if (kind == 3) {
      one.buf.append_move(other.buf);
      *fresh = other.take(SIZE_MAX);
    } else if (const auto area = one.buf.reserve(fresh->size()); area.length > 0) {
      assert(std::memcmp(area.data(), std::string(fresh->size(), 0).data(), fresh->size()) == 0);
      std::memcpy(area.data(), fresh->data(), fresh->size());
    }
    one.model += *fresh;
  }

  void shrink(Subject& one, Subject& other) {
    const size_t wanted = count();
    const size_t possible = std::min(wanted, one.model.size());
    const size_t kind = below(4);
    if (kind == 0) {
      assert(one.buf.cut(other.buf, wanted) == possible);
      other.model += one.take(wanted);
    } else if (kind == 1) {
      assert(one.buf.pop_front(wanted) == one.take(wanted).size());
    } else if (kind == 2) {
      assert(one.buf.pop_back(wanted) == possible);
      one.model.resize(one.model.size() - possible);
    } else {
      const auto fill = input_.ConsumeIntegral<uint8_t>();
      one.model.resize(size(), static_cast<char>(fill));
      one.buf.resize(one.model.size(), fill);
    }
  }

  void inspect(Subject& one, Subject& other) {
    assert(one.buf.equals(other.buf) == (one.model == other.model));
    const size_t position = count();
    std::string part(size(), 0);
    const std::string expected = one.range(position, part.size());
    part.resize(one.buf.copy_to(bytes_of(part), position));
    assert(part == expected);

    std::string needle = input_.ConsumeBool() ? part.substr(0, 64) : text().substr(0, 64);
    if (needle.empty()) {
      assert(!one.buf.cut_until(other.buf, {}));
      return;
    }
    const size_t found = one.model.find(needle);
    assert(one.buf.find(bytes_of(needle)).value_or(std::string::npos) == found);
    if (input_.ConsumeBool()) return;
    assert(one.buf.cut_until(other.buf, bytes_of(needle)) == (found != std::string::npos));
    if (found == std::string::npos) return;
    other.model += one.take(found);
    one.take(needle.size());
  }

  void transfer(Subject& one, Subject& /*other*/) {
    const size_t limit = count();
    const bool writes = input_.ConsumeBool();
    const ssize_t result =
        writes ? one.buf.write_to(sockets_[0], limit) : one.buf.read_from(sockets_[1], limit);
    if (result == -EAGAIN) return;
    const auto moved = static_cast<size_t>(result);
    assert(result >= 0 && moved <= limit);
    if (writes) {
      in_flight_ += one.take(moved);
    } else {
      one.model += in_flight_.substr(0, moved);
      in_flight_.erase(0, moved);
    }
  }

  // Whatever reads a block that has gone must throw, and leave the IOBuf as it was.
  void revoke(Subject& one, Subject& other) {
    const size_t length = 1 + size();
    const auto block = std::make_shared<Revocable>(length);
    one.buf.append_block({block, 0, length});
    block->revoke();
    assert(!one.buf.intact());
    std::string all(one.buf.size(), 1);
    try {
      if (input_.ConsumeBool()) {
        one.buf.copy_to(bytes_of(all));
      } else {
        one.buf.cut_until(other.buf, bytes_of(all));
      }
      assert(false);
    } catch (const tensorwire::MemoryGone&) {
      assert(one.buf.pop_back(length) == length);
    }
  }

  FuzzedDataProvider& input_;
  std::array<Subject, 3> subjects_;
  std::array<int, 2> sockets_{};
  std::string in_flight_;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  {
    Machine machine(input);
    for (size_t steps = 0; steps < kMaxSteps && input.remaining_bytes() > 0; ++steps) machine.step();
  }
  assert(tensorwire::Block::live_count() == 0 && tensorwire::PoolBlock::live_bytes() == 0);
  return 0;
}
