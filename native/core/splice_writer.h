#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>

#include "core/iobuf.h"

namespace tensorwire::net {

// Writes to one socket with no copy: vmsplice puts references to the pages in a pipe, and splice moves those
// on. The kernel, or a peer on this host, reads the pages later, and nothing here can tell when.
class SpliceWriter {
 public:
  SpliceWriter();
  SpliceWriter(const SpliceWriter&) = delete;
  SpliceWriter& operator=(const SpliceWriter&) = delete;
  ~SpliceWriter();

  // As IOBuf::write_to, but bytes that were sent by reference are moved to `in_flight`. It copies where the
  // system cannot splice, or without `by_reference`, once it has sent what an earlier call left in the pipe.
  // So every write to the socket must come through here, with the same `bytes`.
  ssize_t write(IOBuf& bytes, IOBuf& in_flight, int socket, bool by_reference);

 private:
  std::array<int, 2> pipe_{-1, -1};
  // How many bytes at the front of `bytes` are in the pipe.
  size_t piped_ = 0;
};

}  // namespace tensorwire::net
