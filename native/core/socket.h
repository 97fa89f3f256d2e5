#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

// Non-blocking, close-on-exec TCP and Unix sockets. Every function that can fail returns -errno.
namespace tensorwire::net {

struct Endpoint {
  // An IPv4 or IPv6 literal; names are resolved by the caller, since that can block. Or a Unix socket's path,
  // which is empty if it has none.
  std::string host;
  std::optional<uint16_t> port;  // None for a Unix socket.
};

// Each of these returns a new descriptor.
int listen_on(const Endpoint& endpoint, bool share_port);
int duplicate(int fd);
int accept_from(int listener);
// The connection is made, or has failed, once the descriptor is writable; pending_error says which.
int connect_to(const Endpoint& endpoint);

// Has TCP probe a silent peer, and fail the connection once that has acknowledged nothing for `timeout_ms`.
// With 0 the system says when.
void detect_dead_peer(int fd, int timeout_ms);
// Gives a connected Unix socket a unique name, which its peer can then see. Any other socket has one already.
void name_socket(int fd);
// How many of the bytes written to a TCP socket its peer has not acknowledged; 0 where that is not known.
int unacknowledged_bytes(int fd);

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
