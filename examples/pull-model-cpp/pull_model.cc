// Pulls the latest version of a model from a tensorwire store, and prints each tensor's name, dtype, shape
// and CRC32C. It holds one tensor and one reply at a time. Usage: pull_model ADDRESS MODEL
#include <brpc/channel.h>
#include <brpc/protocol.h>
#include <butil/crc32c.h>
#include <butil/rand_util.h>
#include <tensorwire/tensors.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "tensorwire_store.pb.h"

namespace {

using tensorwire::quote;
using tensorwire::Tensor;
using Store = tensorwire::TensorStore_Stub;

// Your program would load the tensor here.
void use(const Tensor& tensor, uint32_t crc) {
  std::printf("%s %s %s crc32c %08x\n", quote(tensor.name).c_str(), tensor.dtype.c_str(),
              tensorwire::shape_text(tensor.shape).c_str(), crc);
}

uint32_t crc_of(const butil::IOBuf& bytes) {
  uint32_t crc = 0;
  for (size_t index = 0; index < bytes.backing_block_num(); ++index) {
    const butil::StringPiece block = bytes.backing_block(index);
    crc = butil::crc32c::Extend(crc, block.data(), block.size());
  }
  return crc;
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void require(const brpc::Controller& call) {
  require(!call.Failed(), "a call failed: " + quote(call.ErrorText()));
}

// A lease, which keeps one version whole in the store whatever is pushed or deleted meanwhile.
class Pull {
 public:
  Pull(brpc::Channel* channel, const std::string& model) : store_(channel) {
    tensorwire::BeginPullRequest request;
    request.set_lease(lease_);
    request.set_model(model);
    brpc::Controller call;
    store_.BeginPull(&call, &request, &terms_, nullptr);
    require(call);
  }
  Pull(const Pull&) = delete;
  Pull& operator=(const Pull&) = delete;

  // If this call fails, the store ends the lease itself after `resume_ms`.
  ~Pull() {
    tensorwire::LeaseRequest request;
    request.set_lease(lease_);
    tensorwire::EmptyReply reply;
    brpc::Controller call;
    store_.Release(&call, &request, &reply, nullptr);
  }

  void run() {
    std::printf("%s version %s\n", quote(terms_.version().model()).c_str(),
                std::to_string(terms_.version().version()).c_str());
    for (first_ = 0; first_ < terms_.tensor_count(); first_ += static_cast<int64_t>(page_.size())) {
      list();
      for (next_ = 0; next_ < page_.size();) read();
    }
  }

 private:
  // Half of the smaller frame limit, which leaves room for a call's meta and message.
  uint64_t room() const {
    const auto theirs = static_cast<uint64_t>(std::max(terms_.max_body_size(), 2));
    return std::min<uint64_t>(brpc::FLAGS_max_body_size, theirs) / 2;
  }

  void list() {
    tensorwire::ListTensorsRequest request;
    request.set_lease(lease_);
    request.set_first(first_);
    request.set_max_bytes(static_cast<int32_t>(room()));
    tensorwire::ListTensorsReply reply;
    brpc::Controller call;
    store_.ListTensors(&call, &request, &reply, nullptr);
    require(call);
    const butil::Status status = tensorwire::read_descriptions(reply.manifest().tensors(), &page_);
    require(status.ok(), status.error_str());
    require(!page_.empty(), "the store listed fewer tensors than it announced");
  }

  // Adds as many of the page's missing bytes as fit in one call, and returns how many those are.
  uint64_t add_ranges(tensorwire::RangesRequest* request) const {
    // The store takes 4096 ranges at most, and one takes under 32 bytes of the request.
    const auto max_ranges = static_cast<int>(std::min<uint64_t>(4096, room() / 32 + 1));
    uint64_t total = 0;
    for (size_t index = next_; index < page_.size() && total < room() && request->ranges_size() < max_ranges;
         ++index) {
      const Tensor& tensor = page_[index];
      const uint64_t length = std::min(tensor.byte_length() - tensor.bytes.size(), room() - total);
      if (length == 0) continue;
      auto* const range = request->add_ranges();
      range->set_tensor(static_cast<int32_t>(first_ + static_cast<int64_t>(index)));
      range->set_offset(static_cast<int64_t>(tensor.bytes.size()));
      range->set_length(static_cast<int64_t>(length));
      total += length;
    }
    return total;
  }

  // Makes one call, and uses the tensors that it completes.
  void read() {
    tensorwire::RangesRequest request;
    request.set_lease(lease_);
    request.set_checksums(true);
    const uint64_t total = add_ranges(&request);
    tensorwire::ReadReply reply;
    brpc::Controller call;
    store_.Read(&call, &request, &reply, nullptr);
    require(call);
    butil::IOBuf& bytes = call.response_attachment();
    require(bytes.size() == total, "the store sent " + std::to_string(bytes.size()) +
                                       " bytes for ranges of " + std::to_string(total));

    for (auto expected = reply.crc32c().begin(); next_ < page_.size(); ++next_) {
      Tensor& tensor = page_[next_];
      bytes.cutn(&tensor.bytes, tensor.byte_length() - tensor.bytes.size());
      if (tensor.bytes.size() < tensor.byte_length()) return;
      const uint32_t crc = crc_of(tensor.bytes);
      // An empty tensor has no range, and so no checksum from the store.
      require(tensor.bytes.empty() || (expected != reply.crc32c().end() && crc == *expected++),
              "tensor " + quote(tensor.name) + " does not have the store's CRC32C");
      use(tensor, crc);
      tensor.bytes.clear();
    }
  }

  Store store_;
  const std::string lease_ = butil::RandBytesAsString(16);
  tensorwire::LeaseReply terms_;
  // The lease's tensors from `first_` on. Those before `next_` in it have been used.
  std::vector<Tensor> page_;
  int64_t first_ = 0;
  size_t next_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: pull_model ADDRESS MODEL\n", stderr);
    return 2;
  }
  try {
    brpc::ChannelOptions options;
    options.timeout_ms = 60'000;
    options.connect_timeout_ms = 5'000;
    brpc::Channel channel;
    require(channel.Init(argv[1], &options) == 0, quote(argv[1]) + " is not an address");
    Pull(&channel, argv[2]).run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "pull_model: %s\n", error.what());
    return 1;
  }
}
