// The Unix socket beside the rings. It passes segments, wakes a sleeping peer, and closes when that peer
// dies.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "shm/segment.h"

namespace tensorwire::shm {

struct Note {
  enum Kind : uint64_t {
    kWake,
    kRings,   // The first note of the end that connected.
    kInline,  // A segment whose bytes belong in the stream at ring position `value`.
    kLent,    // A segment that a message names by the id `value`.
    kParcel,  // As kInline, for `length` bytes from `slot` of the shelf. The first brings the shelf.
  };
  uint64_t kind = kWake;
  uint64_t value = 0;
  uint32_t slot = 0;
  uint32_t length = 0;
};

// False if the socket did not take it.
bool send_note(int socket, Note note, const Segment* segment = nullptr);

struct Delivery {
  bool closed = false;
  Note note;
  std::shared_ptr<Segment> segment;
};

// Nothing if no note has come. Throws Violation or OutOfMemory.
std::optional<Delivery> receive_note(int socket);

struct PeerIdentity {
  pid_t pid;
  uid_t uid;
};
std::optional<PeerIdentity> peer_identity(int socket);

}  // namespace tensorwire::shm
