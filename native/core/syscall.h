#pragma once

#include <cerrno>

namespace tensorwire {

// Runs a system call again while signals interrupt it. Returns its result, or -errno.
template <typename Call>
auto retry(const Call& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) return static_cast<decltype(call())>(-errno);
  }
}

}  // namespace tensorwire
