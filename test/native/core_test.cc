// Usage: core_test [CASE]. With no case it lists them.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <thread>

#include "check.h"
#include "core/bulk_copy.h"
#include "core/error.h"
#include "core/socket.h"

using namespace tensorwire;  // NOLINT(google-build-using-namespace)
using Bytes = std::vector<uint8_t>;

namespace {

Holder counting(std::atomic<int>& releases) {
  return {nullptr, [&releases](const void*) { ++releases; }};
}

// Borrowed memory that its owner can take away, as JavaScript can.
class Revocable final : public BorrowedBlock {
 public:
  explicit Revocable(Bytes bytes)
      : BorrowedBlock(bytes.size()), bytes_(std::make_unique<Bytes>(std::move(bytes))) {}
  uint8_t* locate() const override { return bytes_ ? bytes_->data() : nullptr; }
  void revoke() { bytes_.reset(); }

 private:
  std::unique_ptr<Bytes> bytes_;
};

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{};
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return ends;
}

}  // namespace

TEST(a_holder_is_released_once_when_the_last_reference_goes) {
  const Bytes memory{1, 2, 3, 4};
  std::atomic<int> releases{0};
  IOBuf first;
  IOBuf second;
  first.append_ref(memory, counting(releases));
  CHECK(first.refs()[0].data() == memory.data());
  second.append_shared(first, 3);
  first.clear();
  CHECK(releases == 0);
  second.pop_back(1);
  CHECK(releases == 1);
  first.append_ref({}, counting(releases));
  CHECK(releases == 2);
}

TEST(threads_can_share_blocks_and_release_them) {
  const Bytes memory(1000, 7);
  std::atomic<int> releases{0};
  std::vector<IOBuf> shares(4);
  {
    IOBuf source;
    source.append_ref(memory, counting(releases));
    source.append_copy(memory);
    for (IOBuf& share : shares) share.append_shared(source);
  }
  std::vector<std::thread> threads;
  threads.reserve(shares.size());
  for (IOBuf& share : shares) {
    threads.emplace_back([&] {
      for (int round = 0; round < 2000; ++round) {
        IOBuf mine;
        mine.append_shared(share);
        mine.append_copy(memory);
        CHECK(check::contents(mine) == Bytes(3000, 7));
      }
      share.clear();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(releases == 1);
}

TEST(lost_memory_is_never_read_or_written_out) {
  const auto [near, far] = socket_pair();
  const auto block = std::make_shared<Revocable>(Bytes{9, 9, 9});
  IOBuf buf;
  buf.append_copy(Bytes{1, 2});
  buf.append_block({block, 0, 3});
  block->revoke();
  CHECK(!buf.intact());
  CHECK(check::throws<MemoryGone>([&] { check::contents(buf); }));
  CHECK(check::throws<MemoryGone>([&] { buf.find(Bytes{9}); }));
  CHECK(check::throws<MemoryGone>([&] { buf.equals(buf); }));
  CHECK(buf.write_to(near) == 2);
  CHECK(check::throws<MemoryGone>([&, fd = near] { buf.write_to(fd); }));
  IOBuf received;
  CHECK(received.read_from(far, SIZE_MAX) == 2);
  CHECK(check::contents(received) == Bytes{1, 2});
}

TEST(bytes_survive_partial_writes_and_reads) {
  const auto [near, far] = socket_pair();
  Bytes memory(3000000);
  for (size_t i = 0; i < memory.size(); ++i) memory[i] = static_cast<uint8_t>(i * 31 + i / 977);
  IOBuf out;
  IOBuf in;
  // More references than one writev takes.
  for (size_t at = 0; at < memory.size(); at += 100)
    out.append_ref(std::span(memory).subspan(at, 100), nullptr);
  CHECK(in.read_from(far, 10) == -EAGAIN);
  while (in.size() < memory.size()) {
    const ssize_t written = out.write_to(near);
    CHECK(written >= 0 || written == -EAGAIN);
    CHECK(in.read_from(far, 7777) > 0);
  }
  CHECK(check::contents(in) == memory);
  close(near);
  CHECK(in.read_from(far, 10) == 0);
}

TEST(the_pool_reuses_aligned_memory_within_its_limit) {
  Pool pool(size_t{1} << 20);
  for (const size_t size : {1UL, 4097UL, 100000UL, 300000UL}) {
    const Pool::Region first = pool.take(size, Pool::Contents::kAny);
    CHECK(first.capacity >= size && reinterpret_cast<uintptr_t>(first.data) % Pool::kAlignment == 0);
    std::memset(first.data, 0xff, size);
    pool.give_back(first);
    const Pool::Region untouched = pool.take(size, Pool::Contents::kUntouched);
    const Pool::Region again = pool.take(size, Pool::Contents::kZero);
    CHECK(untouched.data != first.data && again.data == first.data);
    CHECK(std::all_of(again.data, again.data + size, [](uint8_t byte) { return byte == 0; }));
    pool.give_back(untouched);
    pool.give_back(again);
  }
  for (size_t size = 200000; size < 3000000; size += 200000) {
    pool.give_back(pool.take(size, Pool::Contents::kAny));
    CHECK(pool.pooled_bytes() > 0 && pool.pooled_bytes() <= pool.limit());
  }
  pool.set_limit(0);
  CHECK(pool.pooled_bytes() == 0);
}

TEST(an_impossible_allocation_throws_and_changes_nothing) {
  IOBuf buf;
  buf.append_copy(Bytes{1});
  CHECK(check::throws<OutOfMemory>([&] { buf.resize(SIZE_MAX); }));
  CHECK(check::throws<OutOfMemory>([&] { buf.reserve(size_t{1} << 60); }));
  CHECK(check::contents(buf) == Bytes{1});
}

TEST(a_socket_read_fills_one_place_before_the_next) {
  const int listener = net::listen_on({"127.0.0.1", 0}, false);
  const net::Endpoint bound = net::local_endpoint(listener).value_or(net::Endpoint{});
  CHECK(net::listen_on(bound, false) == -EADDRINUSE);
  CHECK(net::connect_to({"not an address", 1}) == -EINVAL);
  const int client = net::connect_to(bound);
  int server = -EAGAIN;
  while (server == -EAGAIN) server = net::accept_from(listener);
  CHECK(net::pending_error(client) == 0 && write(client, "abcde", 5) == 5);
  Bytes first(2);
  Bytes second(4);
  ssize_t count = -EAGAIN;
  while (count == -EAGAIN) count = net::read_into(server, first, second);
  CHECK(count == 5 && first == Bytes{'a', 'b'} && second == Bytes{'c', 'd', 'e', 0});
}

TEST(a_bulk_copy_is_exact_at_every_alignment) {
  constexpr size_t kMost = 3000;
  Bytes from(kMost + 2);
  for (size_t index = 0; index < from.size(); ++index) from[index] = static_cast<uint8_t>(1 + index % 251);
  for (size_t start = 0; start < 128; ++start) {
    for (size_t count = start % 7; count <= kMost; count += 7) {
      Bytes to(start + kMost + 64);
      Bytes expected = to;
      std::memcpy(expected.data() + start, from.data() + count % 3, count);
      (start < 64 ? bulk_copy : bulk_copy_across)(to.data() + start, from.data() + count % 3, count);
      CHECK(to == expected);
    }
  }
}
