// A pipe's other end on real brpc, written from proto/tensorwire_pipe.proto. It sends each message back with
// its float32 tensors doubled. Usage: pipe_peer serve | pipe_peer connect ADDRESS
#include <brpc/channel.h>
#include <brpc/server.h>
#include <brpc/stream.h>
#include <bthread/countdown_event.h>

#include <iostream>
#include <optional>
#include <vector>

#include "tensorwire_pipe.pb.h"

namespace {

// Not a size that tensorwire would choose.
constexpr size_t kChunk = 100'003;

size_t size_of(const tensorwire::TensorInfo& info) {
  size_t bytes = info.dtype() == "int64" ? 8 : 4;
  for (const int64_t size : info.shape()) bytes *= static_cast<size_t>(size);
  return bytes;
}

void send(brpc::StreamId stream, const butil::IOBuf& message) {
  while (brpc::StreamWrite(stream, message) == EAGAIN) brpc::StreamWait(stream, nullptr);
}

class Doubler final : public brpc::StreamInputHandler {
 public:
  bthread::CountdownEvent closed;

  int on_received_messages(brpc::StreamId stream, butil::IOBuf* const* messages, size_t count) override {
    for (size_t index = 0; index < count; ++index) {
      if (expected_) {
        data_.append(*messages[index]);
      } else if (!begin(*messages[index])) {
        return brpc::StreamClose(stream);
      }
      if (data_.size() == expected_) answer(stream);
    }
    return 0;
  }
  void on_idle_timeout(brpc::StreamId) override {}
  void on_closed(brpc::StreamId) override { closed.signal(); }

 private:
  bool begin(const butil::IOBuf& message) {
    if (!descriptor_.ParseFromString(message.to_string())) return false;
    size_t size = 0;
    for (const auto& payload : descriptor_.payloads()) size += static_cast<size_t>(payload.length());
    for (const auto& tensor : descriptor_.tensors()) size += size_of(tensor.info());
    expected_ = size;
    data_.append(descriptor_.data());
    return true;
  }

  void answer(brpc::StreamId stream) {
    butil::IOBuf out;
    for (const auto& payload : descriptor_.payloads())
      data_.cutn(&out, static_cast<size_t>(payload.length()));
    for (const auto& tensor : descriptor_.tensors()) {
      std::vector<float> words(size_of(tensor.info()) / sizeof(float));
      data_.cutn(words.data(), words.size() * sizeof(float));
      if (tensor.info().dtype() == "float32") {
        for (float& word : words) word *= 2;
      }
      out.append(words.data(), words.size() * sizeof(float));
    }
    descriptor_.clear_data();
    descriptor_.set_metadata("brpc: " + descriptor_.metadata());
    butil::IOBuf part;
    part.append(descriptor_.SerializeAsString());
    for (; !part.empty(); out.cutn(&part, kChunk)) {
      send(stream, part);
      part.clear();
    }
    expected_.reset();
  }

  tensorwire::PipeDescriptor descriptor_;
  std::optional<size_t> expected_;
  butil::IOBuf data_;
};

class Service final : public tensorwire::PipeService {
 public:
  explicit Service(const brpc::StreamOptions& options) : options_(options) {}

  void Open(google::protobuf::RpcController* call, const tensorwire::PipeRequest*, tensorwire::PipeResponse*,
            google::protobuf::Closure* done) override {
    const brpc::ClosureGuard guard(done);
    brpc::StreamId stream = 0;
    brpc::StreamAccept(&stream, *static_cast<brpc::Controller*>(call), &options_);
  }

 private:
  brpc::StreamOptions options_;
};

}  // namespace

int main(int argc, char** argv) {
  Doubler doubler;
  brpc::StreamOptions options;
  options.handler = &doubler;
  Service service(options);
  brpc::Server server;
  brpc::Channel channel;
  brpc::Controller call;
  if (argc == 2) {
    if (server.AddService(&service, brpc::SERVER_DOESNT_OWN_SERVICE) != 0 ||
        server.Start("127.0.0.1:0", nullptr) != 0)
      return 1;
    std::cout << "listening on " << server.listen_address() << std::endl;
  } else {
    brpc::StreamId stream = 0;
    if (argc != 3 || channel.Init(argv[2], nullptr) != 0 || brpc::StreamCreate(&stream, call, &options) != 0)
      return 2;
    const tensorwire::PipeRequest request;
    tensorwire::PipeResponse response;
    call.set_timeout_ms(10'000);
    tensorwire::PipeService_Stub(&channel).Open(&call, &request, &response, nullptr);
    if (call.Failed()) return 1;
  }
  doubler.closed.wait();
  // Time for brpc to answer the close. Its threads are still running, and would meet destroyed globals.
  bthread_usleep(200'000);
  std::_Exit(0);
}
