#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

// Non-blocking, close-on-exec TCP sockets. Every function that can fail returns -errno.
namespace tensorwire::net {

struct Endpoint {
  std::string ip;  // An IPv4 or IPv6 literal. Names are resolved by the caller, since that can block.
  uint16_t port = 0;
};

// Each of these returns a new descriptor.
int listen_on(const Endpoint& endpoint);
int accept_from(int listener);
// The connection is made, or has failed, once the descriptor is writable; pending_error says which.
int connect_to(const Endpoint& endpoint);

// Takes the socket's error: 0 or -errno.
int pending_error(int fd);
std::optional<Endpoint> local_endpoint(int fd);
std::optional<Endpoint> peer_endpoint(int fd);

// One readv, which fills `first` before it starts on `second`. Returns the count, 0 at the end of input.
ssize_t read_into(int fd, std::span<uint8_t> first, std::span<uint8_t> second);

}  // namespace tensorwire::net
