#include "shm/notes.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "core/syscall.h"

namespace tensorwire::shm {
namespace {

// A message of one note, with room for one descriptor. The kernel closes any more that come.
struct Envelope {
  explicit Envelope(Note& note) : part{&note, sizeof note} {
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

bool send_note(int socket, Note note, const Segment* segment) {
  Envelope envelope(note);
  if (segment == nullptr) {
    envelope.header.msg_controllen = 0;
  } else {
    const cmsghdr rights{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const int fd = segment->fd();
    std::memcpy(envelope.control.data(), &rights, sizeof rights);
    std::memcpy(envelope.control.data() + CMSG_LEN(0), &fd, sizeof fd);
  }
  return retry([&] { return sendmsg(socket, &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT); }) == sizeof note;
}

std::optional<Delivery> receive_note(int socket) {
  Delivery delivery;
  Envelope envelope(delivery.note);
  const auto receive = [&] { return recvmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC); };
  ssize_t count = retry(receive);
  // A peer that closed with notes of ours unread is reported once, and may have left notes of its own.
  if (count == -ECONNRESET) count = retry(receive);
  if (count == -EAGAIN) return std::nullopt;
  delivery.closed = count <= 0;
  if (delivery.closed) return delivery;
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    delivery.segment = Segment::open(fd);
  }
  if (count != sizeof(Note)) throw Violation("it sent part of a note");
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0)
    throw Violation("a descriptor was lost: it sent several at once, or this process has run out of them");
  return delivery;
}

std::optional<PeerIdentity> peer_identity(int socket) {
  ucred credentials{};
  socklen_t length = sizeof credentials;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) return std::nullopt;
  return PeerIdentity{credentials.pid, credentials.uid};
}

}  // namespace tensorwire::shm
