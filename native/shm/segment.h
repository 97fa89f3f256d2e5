#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>

namespace tensorwire::shm {

// The peer has broken the rules of the transport.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Anonymous shared memory, mapped whole. It has no name, so nothing is left behind when its last user dies;
// and it is sealed, so no peer can shrink it under our mapping. Safe to use from any thread.
class Segment {
 public:
  // Zeroed. Throws OutOfMemory.
  static std::shared_ptr<Segment> create(size_t size);
  // Takes a peer's descriptor, even if it throws Violation or OutOfMemory.
  static std::shared_ptr<Segment> open(int fd);
  // The segment whose whole mapping this is, if there is one.
  static std::shared_ptr<Segment> covering(std::span<const uint8_t> bytes);
  // The sizes of this process's segments, added up.
  static size_t mapped_bytes();

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  int fd() const { return fd_; }
  std::span<uint8_t> bytes() const { return bytes_; }

 private:
  explicit Segment(int fd) : fd_(fd) {}
  static void map(const std::shared_ptr<Segment>& segment, size_t size);

  int fd_;
  std::span<uint8_t> bytes_;
};

}  // namespace tensorwire::shm
