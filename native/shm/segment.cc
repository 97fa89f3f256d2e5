#include "shm/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/error.h"

namespace tensorwire::shm {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
// F_SEAL_EXEC, which older headers lack. The kernel adds it by itself under vm.memfd_noexec.
constexpr int kExecSeal = 0x20;
// Address space is all that a mapping costs, and this keeps a peer from using ours up.
constexpr off_t kMaxPeerSize = off_t{1} << 38;

struct Registry {
  std::mutex mutex;
  std::unordered_map<const uint8_t*, std::weak_ptr<Segment>> by_address;
  std::atomic<size_t> bytes{0};
};

Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

}  // namespace

std::shared_ptr<Segment> Segment::create(size_t size) {
  std::shared_ptr<Segment> segment(new Segment(memfd_create("tensorwire", MFD_CLOEXEC | MFD_ALLOW_SEALING)));
  if (ftruncate(segment->fd_, static_cast<off_t>(size)) != 0 || fcntl(segment->fd_, F_ADD_SEALS, kSeals) != 0)
    throw OutOfMemory(size);
  map(segment, size);
  return segment;
}

std::shared_ptr<Segment> Segment::open(int fd) {
  std::shared_ptr<Segment> segment(new Segment(fd));
  struct stat file {};
  struct statfs system {};
  // Touching huge pages, or a page that has been cut off, can raise SIGBUS.
  if ((fcntl(fd, F_GET_SEALS) & ~kExecSeal) != kSeals || fstatfs(fd, &system) != 0 ||
      system.f_type != TMPFS_MAGIC)
    throw Violation("it passed a descriptor that is not sealed memory");
  if (fstat(fd, &file) != 0 || file.st_size <= 0 || file.st_size > kMaxPeerSize) {
    throw Violation("a segment's size is " + std::to_string(file.st_size) + "; it must be from 1 to " +
                    std::to_string(kMaxPeerSize));
  }
  map(segment, static_cast<size_t>(file.st_size));
  return segment;
}

void Segment::map(const std::shared_ptr<Segment>& segment, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, segment->fd_, 0);
  if (data == MAP_FAILED) throw OutOfMemory(size);
  segment->bytes_ = {static_cast<uint8_t*>(data), size};
  registry().bytes += size;
  const std::lock_guard lock(registry().mutex);
  registry().by_address[segment->bytes_.data()] = segment;
}

std::shared_ptr<Segment> Segment::covering(std::span<const uint8_t> bytes) {
  std::shared_ptr<Segment> segment;
  {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().by_address.find(bytes.data());
    if (found != registry().by_address.end()) segment = found->second.lock();
  }
  return segment && segment->bytes_.size() == bytes.size() ? segment : nullptr;
}

size_t Segment::mapped_bytes() { return registry().bytes; }

Segment::~Segment() {
  if (!bytes_.empty()) {
    {
      const std::lock_guard lock(registry().mutex);
      registry().by_address.erase(bytes_.data());
    }
    munmap(bytes_.data(), bytes_.size());
    registry().bytes -= bytes_.size();
  }
  if (fd_ >= 0) close(fd_);
}

}  // namespace tensorwire::shm
