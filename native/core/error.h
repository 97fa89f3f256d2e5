#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace tensorwire {

// The owner of borrowed memory took it away before it was read.
class MemoryGone : public std::runtime_error {
 public:
  explicit MemoryGone(size_t bytes)
      : std::runtime_error("a borrowed buffer of " + std::to_string(bytes) +
                           " bytes was detached or shrunk while still in use") {}
};

// The host cannot read a device's memory.
class NotOnHost : public std::runtime_error {
 public:
  explicit NotOnHost(size_t bytes)
      : std::runtime_error("a buffer of " + std::to_string(bytes) +
                           " bytes is on a GPU; toHost copies it here") {}
};

// The system refused an allocation. Unlike std::bad_alloc, this says how large it was.
class OutOfMemory : public std::runtime_error {
 public:
  explicit OutOfMemory(size_t bytes)
      : std::runtime_error("the system refused to allocate " + std::to_string(bytes) + " bytes") {}
};

}  // namespace tensorwire
