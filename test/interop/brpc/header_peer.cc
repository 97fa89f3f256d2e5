// include/tensorwire/tensors.h on real brpc. Usage: header_peer serve | header_peer call ADDRESS
// The server echoes the blocks that it received. The client fetches tensors, sends them to Echo from memory
// of its own, and waits for brpc to give that memory back.
#include <brpc/channel.h>
#include <brpc/server.h>
#include <bthread/countdown_event.h>
#include <tensorwire/tensors.h>

#include <iostream>

#include "header_peer.pb.h"

namespace {

using tensorwire::Tensor;

class Service final : public header::Tensors {
 public:
  void Echo(google::protobuf::RpcController* controller, const header::Batch* request, header::Batch* reply,
            google::protobuf::Closure* done) override {
    const brpc::ClosureGuard guard(done);
    auto& call = *static_cast<brpc::Controller*>(controller);
    std::vector<Tensor> tensors;
    butil::Status status = tensorwire::read_tensors(request->tensors(), call.request_attachment(), &tensors);
    if (status.ok())
      status = tensorwire::write_tensors(tensors, reply->mutable_tensors(), &call.response_attachment());
    if (!status.ok()) return call.SetFailed(status.error_code(), "%s", status.error_cstr());
    for (size_t index = 0; index < call.request_attachment().backing_block_num(); ++index) {
      if (call.response_attachment().backing_block(index).data() !=
          call.request_attachment().backing_block(index).data())
        return call.SetFailed("a block was copied");
    }
  }
};

int serve() {
  Service service;
  brpc::Server server;
  if (server.AddService(&service, brpc::SERVER_DOESNT_OWN_SERVICE) != 0 ||
      server.Start("127.0.0.1:0", nullptr) != 0)
    return 1;
  std::cout << "listening on " << server.listen_address() << std::endl;
  server.RunUntilAskedToQuit();
  return 0;
}

void require(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::cerr << otherwise << std::endl;
  std::_Exit(1);
}

void require(const butil::Status& status) { require(status.ok(), status.error_str()); }

std::vector<Tensor> exchange(brpc::Channel& channel, const char* method, const std::vector<Tensor>& sent) {
  brpc::Controller call;
  call.set_timeout_ms(30'000);
  header::Batch request;
  header::Batch reply;
  require(tensorwire::write_tensors(sent, request.mutable_tensors(), &call.request_attachment()));
  channel.CallMethod(header::Tensors::descriptor()->FindMethodByName(method), &call, &request, &reply,
                     nullptr);
  require(!call.Failed(), call.ErrorText());
  std::vector<Tensor> received;
  require(tensorwire::read_tensors(reply.tensors(), call.response_attachment(), &received));
  return received;
}

int call(const char* address) {
  brpc::Channel channel;
  require(channel.Init(address, nullptr) == 0, "the address is bad");
  std::vector<Tensor> tensors = exchange(channel, "Fetch", {});
  const size_t count = tensors.size();
  bthread::CountdownEvent lent(static_cast<int>(count));
  for (Tensor& tensor : tensors) {
    auto* const own = new std::vector<char>(tensor.copy_elements<char>());
    tensor.bytes = tensorwire::refer_to(own->data(), own->size(), [own, &lent](void*) {
      delete own;
      lent.signal();
    });
  }
  const std::vector<Tensor> echoed = exchange(channel, "Echo", tensors);
  require(std::equal(tensors.begin(), tensors.end(), echoed.begin(), echoed.end(),
                     [](const Tensor& a, const Tensor& b) {
                       return a.name == b.name && a.dtype == b.dtype && a.shape == b.shape &&
                              a.lod == b.lod && a.bytes == b.bytes;
                     }),
          "the echo differs");
  tensors.clear();
  lent.wait();
  std::cout << count << " tensors came back the same, and were released" << std::endl;
  // brpc's threads are still running, and would meet destroyed globals.
  std::_Exit(0);
}

}  // namespace

int main(int argc, char** argv) { return argc == 3 ? call(argv[2]) : serve(); }
