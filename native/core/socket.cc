#include "core/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>

#include "core/syscall.h"

namespace tensorwire::net {
namespace {

// macOS refuses a readv whose lengths add up to more than INT_MAX.
constexpr size_t kMaxReadPart = (size_t{1} << 30) - 1;

void enable(int fd, int level, int option) {
  const int on = 1;
  setsockopt(fd, level, option, &on, sizeof on);
}

// Buffer sizes are left alone: fixing them turns off the kernel's own tuning, which is faster.
int prepare(int fd) {
  if (fd < 0) return fd;
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  enable(fd, IPPROTO_TCP, TCP_NODELAY);
  return fd;
}

// A system whose default is BBR paces packets with timers even on loopback, where there is no network to
// protect, and that costs a fifth of the throughput. Reno does not pace, and every Linux allows it.
void stop_pacing_on_loopback([[maybe_unused]] int fd, [[maybe_unused]] const Endpoint& endpoint) {
#if defined(TCP_CONGESTION)
  constexpr std::string_view kReno = "reno";
  const std::string& ip = endpoint.ip;
  if (ip.starts_with("127.") || ip == "::1") {
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
  }
#endif
}

// Where the system can, close-on-exec is set at creation, since another thread may be spawning a process.
#if defined(SOCK_CLOEXEC)
int new_socket(int family) { return socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0); }
int next_connection(int listener) { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC); }
#else
int new_socket(int family) { return socket(family, SOCK_STREAM, 0); }
int next_connection(int listener) { return accept(listener, nullptr, nullptr); }
#endif

// Makes a socket for the endpoint and passes it to `start`, which returns false with errno set on failure.
template <typename Start>
int open_socket(const Endpoint& endpoint, const Start& start) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(endpoint.ip.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found) != 0)
    return -EINVAL;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, freeaddrinfo);
  const int fd = prepare(retry([&] { return new_socket(address->ai_family); }));
  if (fd < 0) return fd;
  // Accepted sockets inherit this from their listener.
  stop_pacing_on_loopback(fd, endpoint);
  if (start(fd, *address)) return fd;
  const int error = errno;
  close(fd);
  return -error;
}

std::optional<Endpoint> endpoint_of(int fd, decltype(&getsockname) query) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> ip{};
  std::array<char, NI_MAXSERV> port{};
  if (query(fd, address, &length) != 0 || getnameinfo(address, length, ip.data(), ip.size(), port.data(),
                                                      port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return std::nullopt;
  }
  return Endpoint{ip.data(), static_cast<uint16_t>(std::stoi(port.data()))};
}

}  // namespace

int listen_on(const Endpoint& endpoint) {
  return open_socket(endpoint, [](int fd, const addrinfo& address) {
    enable(fd, SOL_SOCKET, SO_REUSEADDR);
    return bind(fd, address.ai_addr, address.ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0;
  });
}

int accept_from(int listener) {
  return prepare(retry([&] { return next_connection(listener); }));
}

int connect_to(const Endpoint& endpoint) {
  return open_socket(endpoint, [](int fd, const addrinfo& address) {
    // An interrupted connect carries on in the background, like one in progress.
    return connect(fd, address.ai_addr, address.ai_addrlen) == 0 || errno == EINPROGRESS || errno == EINTR;
  });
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

}  // namespace tensorwire::net
