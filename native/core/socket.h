#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

// Non-blocking, close-on-exec TCP and Unix sockets. Every function that can fail returns -errno.
namespace tensorwire::net {

struct Endpoint {
  // An IPv4 or IPv6 literal; names are resolved by the caller, since that can block. Or a Unix socket's path.
  std::string host;
  std::optional<uint16_t> port;  // None for a Unix socket.
};

// Each of these returns a new descriptor.
int listen_on(const Endpoint& endpoint, bool share_port);
int duplicate(int fd);
int accept_from(int listener);
// The connection is made, or has failed, once the descriptor is writable; pending_error says which.
int connect_to(const Endpoint& endpoint);

// Takes the socket's error: 0 or -errno.
int pending_error(int fd);
std::optional<Endpoint> local_endpoint(int fd);
std::optional<Endpoint> peer_endpoint(int fd);

// One readv, which fills `first` before it starts on `second`. Returns the count, 0 at the end of input.
ssize_t read_into(int fd, std::span<uint8_t> first, std::span<uint8_t> second);

// One write. Returns the count.
ssize_t write_from(int fd, std::span<const uint8_t> bytes);

// As read_into, but the bytes stay to be read.
ssize_t peek_into(int fd, std::span<uint8_t> out);

}  // namespace tensorwire::net
