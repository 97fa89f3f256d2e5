// The bridge, and our IOBuf held to butil::IOBuf. Built when BRPC_ROOT is set.
#include "brpc/bridge.h"

#include <array>
#include <random>
#include <thread>

#include "check.h"

namespace {

using tensorwire::IOBuf;

std::span<const uint8_t> span_of(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

struct Twins {
  IOBuf ours;
  butil::IOBuf theirs;
};

class Run {
 public:
  explicit Run(uint32_t seed) : random_(seed) {}

  void step() {
    const size_t index = random_() % 2;
    Twins& a = twins_[index];
    Twins& b = twins_[1 - index];
    if (a.ours.size() < 40000 && random_() % 2 == 0) {
      add(a, b);
    } else {
      remove(a, b);
    }
    for (const Twins& each : twins_)
      CHECK(std::ranges::equal(check::contents(each.ours), span_of(each.theirs.to_string())));
    CHECK(a.ours.equals(b.ours) == a.theirs.equals(b.theirs));
    std::vector<uint8_t> ours(size());
    std::vector<uint8_t> theirs(ours.size());
    const size_t position = size();
    CHECK(a.ours.copy_to(ours, position) == a.theirs.copy_to(theirs.data(), theirs.size(), position));
    CHECK(ours == theirs);
  }

 private:
  size_t size() { return random_() % (random_() % 8 == 0 ? 20000 : 20); }
  // ASCII, since brpc's own search goes wrong on 0 and the high bit.
  std::string text(size_t length) {
    std::string result(length, 'a');
    for (char& letter : result) letter = static_cast<char>('a' + random_() % 3);
    return result;
  }

  void add(Twins& a, Twins& b) {
    const auto fresh = std::make_shared<std::string>(text(1 + size()));
    const size_t position = size();
    switch (random_() % 6) {
      case 0:
        a.ours.append_copy(span_of(*fresh));
        return a.theirs.append(*fresh), void();
      case 1:
        a.ours.append_ref(span_of(*fresh), fresh);
        return CHECK(a.theirs.append_user_data(fresh->data(), fresh->size(), [fresh](void*) {}) == 0);
      case 2:
        a.ours.append_shared(b.ours, position, fresh->size());
        return b.theirs.append_to(&a.theirs, fresh->size(), position), void();
      case 3:
        a.ours.append_move(b.ours);
        return a.theirs.append(b.theirs.movable());
      case 4:
        std::ranges::copy(*fresh, a.ours.reserve(fresh->size()).data());
        return CHECK(a.theirs.unsafe_assign(a.theirs.reserve(fresh->size()), fresh->data()) == 0);
      default:
        // Crosswise, so that each kind goes on to work with the other's blocks.
        tensorwire::append_from_brpc(b.theirs, a.ours);
        tensorwire::append_to_brpc(b.ours, a.theirs);
    }
  }

  void remove(Twins& a, Twins& b) {
    const size_t count = size();
    switch (random_() % 5) {
      case 0:
        return CHECK(a.ours.cut(b.ours, count) == a.theirs.cutn(&b.theirs, count));
      case 1:
        return CHECK(a.ours.pop_front(count) == a.theirs.pop_front(count));
      case 2:
        return CHECK(a.ours.pop_back(count) == a.theirs.pop_back(count));
      case 3:
        a.ours.resize(count, 'z');
        return CHECK(a.theirs.resize(count, 'z') == 0);
      default: {
        const std::string delimiter = text(random_() % 9);
        CHECK(a.ours.cut_until(b.ours, span_of(delimiter)) ==
              (a.theirs.cut_until(&b.theirs, delimiter) == 0));
      }
    }
  }

  std::mt19937 random_;
  std::array<Twins, 2> twins_;
};

class MovableBlock final : public tensorwire::BorrowedBlock {
 public:
  MovableBlock() : BorrowedBlock(1) {}
  uint8_t* locate() const override { return nullptr; }
};

}  // namespace

TEST(random_operations_agree_with_the_iobuf_of_brpc) {
  for (uint32_t seed = 1; seed <= 100; ++seed) {
    std::fprintf(stderr, "seed %u\n", seed);
    Run run(seed);
    for (int step = 0; step < 400; ++step) run.step();
  }
}

TEST(a_holder_survives_the_trip_through_brpc_with_no_copy) {
  const std::string memory(100000, 'x');
  int releases = 0;
  IOBuf first;
  IOBuf back;
  butil::IOBuf between;
  const uint64_t copied = tensorwire::bytes_copied();
  first.append_ref(span_of(memory), tensorwire::Holder(&memory, [&releases](const void*) { ++releases; }));
  tensorwire::append_to_brpc(first, between);
  first.clear();
  CHECK(between.backing_block(0).data() == memory.data());
  between.pop_front(10);
  tensorwire::append_from_brpc(between, back);
  between.clear();
  CHECK(releases == 0 && back.refs()[0].data() == span_of(memory).data() + 10 &&
        tensorwire::bytes_copied() == copied);
  std::thread([&back] { back.clear(); }).join();
  CHECK(releases == 1);
}

TEST(memory_that_can_be_taken_away_is_not_lent_to_brpc) {
  IOBuf ours;
  butil::IOBuf theirs;
  ours.append_copy(span_of("safe"));
  ours.append_block({std::make_shared<MovableBlock>(), 0, 1});
  CHECK(check::throws<std::invalid_argument>([&] { tensorwire::append_to_brpc(ours, theirs); }));
  CHECK(theirs.empty());
}
