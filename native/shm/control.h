// The Unix socket beside the rings. It passes segments, wakes a sleeping peer, and closes when that peer
// dies.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "shm/segment.h"

namespace tensorwire::shm {

struct ControlMessage {
  enum Kind : uint64_t {
    kWake,
    kRings,    // The first control message of the end that connected.
    kSegment,  // A segment whose bytes belong in the stream at ring position `value`.
  };
  uint64_t kind = kWake;
  uint64_t value = 0;
};

// False if the socket did not take it.
bool send_control_message(int socket, ControlMessage message, const Segment* segment = nullptr);

struct Received {
  bool closed = false;
  ControlMessage message;
  std::shared_ptr<Segment> segment;
};

// Nothing if no control message has come. Throws Violation or OutOfMemory.
std::optional<Received> receive_control_message(int socket);

struct PeerIdentity {
  pid_t pid;
  uid_t uid;
};
std::optional<PeerIdentity> peer_identity(int socket);

}  // namespace tensorwire::shm
