#include "shm/control.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "core/syscall.h"

namespace tensorwire::shm {
namespace {

// One control message, with room for one descriptor. The kernel closes any more that come.
struct SocketMessage {
  explicit SocketMessage(ControlMessage& message) : part{&message, sizeof message} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

}  // namespace

bool send_control_message(int socket, ControlMessage message, const Segment* segment) {
  SocketMessage wire(message);
  if (segment == nullptr) {
    wire.header.msg_controllen = 0;
  } else {
    const cmsghdr rights{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const int fd = segment->fd();
    std::memcpy(wire.control.data(), &rights, sizeof rights);
    std::memcpy(wire.control.data() + CMSG_LEN(0), &fd, sizeof fd);
  }
  return retry([&] { return sendmsg(socket, &wire.header, MSG_NOSIGNAL | MSG_DONTWAIT); }) == sizeof message;
}

std::optional<Received> receive_control_message(int socket) {
  Received received;
  SocketMessage wire(received.message);
  const auto receive = [&] { return recvmsg(socket, &wire.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC); };
  ssize_t count = retry(receive);
  // A peer that closed with control messages of ours unread is reported once, and may have left control
  // messages of its own.
  if (count == -ECONNRESET) count = retry(receive);
  if (count == -EAGAIN) return std::nullopt;
  received.closed = count <= 0;
  if (received.closed) return received;
  const cmsghdr* rights = CMSG_FIRSTHDR(&wire.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    received.segment = Segment::open(fd);
  }
  if (count != sizeof(ControlMessage)) throw Violation("it sent part of a control message");
  if ((wire.header.msg_flags & MSG_CTRUNC) != 0)
    throw Violation("a descriptor was lost: it sent several at once, or this process has run out of them");
  return received;
}

std::optional<PeerIdentity> peer_identity(int socket) {
  ucred credentials{};
  socklen_t length = sizeof credentials;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) return std::nullopt;
  return PeerIdentity{credentials.pid, credentials.uid};
}

}  // namespace tensorwire::shm
