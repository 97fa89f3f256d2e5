#include "core/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "core/syscall.h"

namespace tensorwire::net {
namespace {

// macOS refuses a readv whose lengths add up to more than INT_MAX.
constexpr size_t kMaxReadPart = (size_t{1} << 30) - 1;

// The system lowers this to its own limit as it is now. SOMAXCONN is that of the machine that compiled us.
constexpr int kBacklog = INT_MAX;

void set_option(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

void enable(int fd, int level, int option) { set_option(fd, level, option, 1); }

// Buffer sizes are left alone: fixing them turns off the kernel's own tuning, which is faster.
int prepare(int fd) {
  if (fd < 0) return fd;
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  enable(fd, IPPROTO_TCP, TCP_NODELAY);
  return fd;
}

// Where the system can, close-on-exec is set at creation, since another thread may be spawning a process.
#if defined(SOCK_CLOEXEC)
int new_socket(int family) { return socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0); }
int next_connection(int listener) { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC); }
#else
int new_socket(int family) { return socket(family, SOCK_STREAM, 0); }
int next_connection(int listener) { return accept(listener, nullptr, nullptr); }
#endif

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

std::optional<SocketAddress> address_of(const Endpoint& endpoint) {
  SocketAddress address;
  if (!endpoint.port) {
    auto* local = reinterpret_cast<sockaddr_un*>(&address.storage);
    if (endpoint.host.size() >= sizeof local->sun_path) return std::nullopt;
    local->sun_family = AF_UNIX;
    endpoint.host.copy(local->sun_path, endpoint.host.size());
    // Every byte of an abstract name counts, padding included.
    const bool abstract = endpoint.host.starts_with('\0');
    address.length = static_cast<socklen_t>(abstract ? offsetof(sockaddr_un, sun_path) + endpoint.host.size()
                                                     : sizeof(sockaddr_un));
    return address;
  }
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(endpoint.host.c_str(), std::to_string(*endpoint.port).c_str(), &hints, &found) != 0)
    return std::nullopt;
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  address.length = found->ai_addrlen;
  freeaddrinfo(found);
  return address;
}

// Makes a socket for the endpoint and passes it to `start`, which returns false with errno set on failure.
template <typename Start>
int open_socket(const Endpoint& endpoint, const Start& start) {
  const std::optional<SocketAddress> address = address_of(endpoint);
  if (!address) return -EINVAL;
  const int fd = prepare(retry([&] { return new_socket(address->storage.ss_family); }));
  if (fd < 0) return fd;
  if (start(fd, *address)) return fd;
  const int error = errno;
  close(fd);
  return -error;
}

std::optional<Endpoint> endpoint_of(int fd, decltype(&getsockname) query) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (query(fd, address, &length) != 0) return std::nullopt;
  if (storage.ss_family == AF_UNIX) {
    const std::string_view path(reinterpret_cast<const sockaddr_un*>(address)->sun_path,
                                length - offsetof(sockaddr_un, sun_path));
    return Endpoint{std::string(path.substr(0, path.find('\0', 1))), std::nullopt};
  }
  std::array<char, NI_MAXHOST> ip{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, length, ip.data(), ip.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return std::nullopt;
  }
  return Endpoint{ip.data(), static_cast<uint16_t>(std::stoi(port.data()))};
}

}  // namespace

int listen_on(const Endpoint& endpoint, bool share_port) {
  return open_socket(endpoint, [share_port](int fd, const SocketAddress& address) {
    enable(fd, SOL_SOCKET, SO_REUSEADDR);
    if (share_port) enable(fd, SOL_SOCKET, SO_REUSEPORT);
    return bind(fd, address.get(), address.length) == 0 && listen(fd, kBacklog) == 0;
  });
}

int duplicate(int fd) {
  return retry([&] { return fcntl(fd, F_DUPFD_CLOEXEC, 0); });
}

int accept_from(int listener) {
  return prepare(retry([&] { return next_connection(listener); }));
}

int connect_to(const Endpoint& endpoint) {
  return open_socket(endpoint, [](int fd, const SocketAddress& address) {
    // An interrupted connect carries on in the background, like one in progress.
    return connect(fd, address.get(), address.length) == 0 || errno == EINPROGRESS || errno == EINTR;
  });
}

void detect_dead_peer(int fd, [[maybe_unused]] int timeout_ms) {
  enable(fd, SOL_SOCKET, SO_KEEPALIVE);
#if defined(__linux__)
  // Probing at least this often also keeps middleboxes from forgetting an idle connection.
  constexpr int kMostIdleSeconds = 60;
  const int idle = timeout_ms == 0 ? kMostIdleSeconds : std::clamp(timeout_ms / 2000, 1, kMostIdleSeconds);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, (idle + 2) / 3);
  set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, timeout_ms);
#endif
}

void name_socket(int fd) {
  // An address with no path asks Linux to choose one.
  const sockaddr any{.sa_family = AF_UNIX, .sa_data = {}};
  const std::optional<Endpoint> local = local_endpoint(fd);
  if (local && !local->port) static_cast<void>(bind(fd, &any, sizeof any.sa_family));
}

int unacknowledged_bytes([[maybe_unused]] int fd) {
  int count = 0;
#if defined(__linux__)
  // For a Unix socket this counts the kernel's memory, and not bytes.
  const std::optional<Endpoint> local = local_endpoint(fd);
  if (local && local->port) ioctl(fd, TIOCOUTQ, &count);
#endif
  return count;
}

int pending_error(int fd) {
  int error = 0;
  socklen_t length = sizeof error;
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? -error : -errno;
}

std::optional<Endpoint> local_endpoint(int fd) { return endpoint_of(fd, getsockname); }

std::optional<Endpoint> peer_endpoint(int fd) { return endpoint_of(fd, getpeername); }

ssize_t read_into(int fd, std::span<uint8_t> first, std::span<uint8_t> second) {
  if (first.size() > kMaxReadPart) second = {};
  const std::array<iovec, 2> parts{{{first.data(), std::min(first.size(), kMaxReadPart)},
                                    {second.data(), std::min(second.size(), kMaxReadPart)}}};
  return retry([&] { return readv(fd, parts.data(), parts.size()); });
}

ssize_t write_from(int fd, std::span<const uint8_t> bytes) {
  return retry([&] { return write(fd, bytes.data(), bytes.size()); });
}

ssize_t peek_into(int fd, std::span<uint8_t> out) {
  return retry([&] { return recv(fd, out.data(), out.size(), MSG_PEEK); });
}

}  // namespace tensorwire::net
