// Seeded random operations on IOBufs and on plain byte vectors, which must agree after every step.
#include <algorithm>
#include <array>
#include <memory>
#include <random>

#include "check.h"

namespace {

using tensorwire::IOBuf;
using Bytes = std::vector<uint8_t>;

struct Pair {
  IOBuf buf;
  Bytes model;

  void add(const Bytes& bytes) { model.insert(model.end(), bytes.begin(), bytes.end()); }
  Bytes range(size_t position, size_t count) const {
    position = std::min(position, model.size());
    const auto part = std::span(model).subspan(position, std::min(count, model.size() - position));
    return {part.begin(), part.end()};
  }
  Bytes take(size_t count) {
    Bytes front = range(0, count);
    model = range(count, SIZE_MAX);
    return front;
  }
};

class Run {
 public:
  explicit Run(uint32_t seed) : random_(seed) {}

  void step() {
    const size_t index = below(pairs_.size());
    Pair& a = pairs_[index];
    Pair& other = pairs_[(index + 1 + below(pairs_.size() - 1)) % pairs_.size()];
    if (a.model.size() < 40000 && below(2) == 0) {
      grow(a, other);
    } else {
      shrink(a, other);
    }
    for (const Pair& pair : pairs_) CHECK(check::contents(pair.buf) == pair.model);
    CHECK(a.buf.equals(other.buf) == (a.model == other.model));
    Bytes part(size());
    const size_t position = size();
    const Bytes expected = a.range(position, part.size());
    part.resize(a.buf.copy_to(part, position));
    CHECK(part == expected);
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  // Mostly small, and sometimes past a block.
  size_t size() { return below(8) == 0 ? below(20000) : below(20); }
  // Few values, so that delimiters match; 0 and the high bit are where brpc's own search goes wrong.
  Bytes bytes(size_t count) {
    Bytes result(count);
    for (uint8_t& byte : result) byte = std::array<uint8_t, 3>{0, 0x41, 0xff}[below(3)];
    return result;
  }

  void grow(Pair& a, Pair& other) {
    const auto fresh = std::make_shared<Bytes>(bytes(size()));
    switch (below(5)) {
      case 0:
        a.buf.append_copy(*fresh);
        return a.add(*fresh);
      case 1:
        // The holder alone keeps these bytes, so an early release is a use after free.
        a.buf.append_ref(*fresh, fresh);
        return a.add(*fresh);
      case 2: {
        const Pair& source = below(2) == 0 ? a : other;
        const size_t position = size();
        a.buf.append_shared(source.buf, position, fresh->size());
        return a.add(source.range(position, fresh->size()));
      }
      case 3:
        a.buf.append_move(other.buf);
        return a.add(other.take(SIZE_MAX));
      default:
        if (const auto area = a.buf.reserve(fresh->size()); area.length > 0) {
          CHECK(std::all_of(area.data(), area.data() + area.length, [](uint8_t byte) { return byte == 0; }));
          std::copy(fresh->begin(), fresh->end(), area.data());
        }
        return a.add(*fresh);
    }
  }

  void shrink(Pair& a, Pair& other) {
    const size_t count = size();
    const size_t clamped = std::min(count, a.model.size());
    switch (below(5)) {
      case 0:
        CHECK(a.buf.cut(other.buf, count) == clamped);
        return other.add(a.take(count));
      case 1:
        CHECK(a.buf.pop_front(count) == a.take(count).size());
        return;
      case 2:
        CHECK(a.buf.pop_back(count) == clamped);
        return a.model.resize(a.model.size() - clamped);
      case 3: {
        const auto fill = static_cast<uint8_t>(below(2));
        a.buf.resize(count, fill);
        return a.model.resize(count, fill);
      }
      default: {
        const Bytes delimiter = bytes(below(10));
        const auto match = std::search(a.model.begin(), a.model.end(), delimiter.begin(), delimiter.end());
        const bool found = !delimiter.empty() && match != a.model.end();
        CHECK(a.buf.cut_until(other.buf, delimiter) == found);
        if (!found) return;
        other.add(a.take(static_cast<size_t>(match - a.model.begin())));
        a.take(delimiter.size());
      }
    }
  }

  std::mt19937 random_;
  std::array<Pair, 3> pairs_;
};

}  // namespace

TEST(random_operations_agree_with_a_byte_vector) {
  for (uint32_t seed = 1; seed <= 100; ++seed) {
    std::fprintf(stderr, "seed %u\n", seed);
    Run run(seed);
    for (int step = 0; step < 400; ++step) run.step();
  }
}
