#include "core/splice_writer.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/syscall.h"

namespace tensorwire::net {

#if defined(__linux__)
namespace {

constexpr int kPipeSize = 1 << 20;
// What one call may send before the event loop gets a turn.
constexpr size_t kMaxSend = size_t{8} << 20;

}  // namespace

SpliceWriter::SpliceWriter() {
  // The default size serves too, only slower.
  if (pipe2(pipe_.data(), O_CLOEXEC | O_NONBLOCK) == 0) fcntl(pipe_[1], F_SETPIPE_SZ, kPipeSize);
}

ssize_t SpliceWriter::write(IOBuf& bytes, IOBuf& in_flight, int socket, bool by_reference) {
  size_t done = 0;
  for (;;) {
    if (piped_ == 0 && by_reference && !bytes.empty() &&
        (done == 0 || bytes.refs().front().block->locate())) {
      IOBuf::Parts parts;
      const size_t count = bytes.gather(parts, kPipeSize);
      const ssize_t taken = retry([&] { return vmsplice(pipe_[1], parts.data(), count, SPLICE_F_NONBLOCK); });
      if (taken > 0) piped_ = static_cast<size_t>(taken);
    }
    if (piped_ == 0) return done > 0 ? static_cast<ssize_t>(done) : bytes.write_to(socket, SIZE_MAX);
    const ssize_t sent =
        retry([&] { return splice(pipe_[0], nullptr, socket, nullptr, piped_, SPLICE_F_NONBLOCK); });
    if (sent <= 0) return done > 0 ? static_cast<ssize_t>(done) : sent;
    piped_ -= bytes.cut(in_flight, static_cast<size_t>(sent));
    done += static_cast<size_t>(sent);
    if (piped_ > 0 || done >= kMaxSend) return static_cast<ssize_t>(done);
  }
}
#else
SpliceWriter::SpliceWriter() = default;

ssize_t SpliceWriter::write(IOBuf& bytes, IOBuf& /*in_flight*/, int socket, bool /*by_reference*/) {
  return bytes.write_to(socket, SIZE_MAX);
}
#endif

SpliceWriter::~SpliceWriter() {
  for (const int fd : pipe_) {
    if (fd >= 0) close(fd);
  }
}

}  // namespace tensorwire::net
