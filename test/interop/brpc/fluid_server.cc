// Does what VariableServer does: checks a variable, makes it one contiguous array, and stores it.
#include <brpc/server.h>

#include <iostream>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "fluid_peer.h"

namespace peer {
namespace {

using Array = std::vector<char>;

struct Stored {
  sendrecv::VariableMessage message;
  std::shared_ptr<Array> values;
  std::shared_ptr<Array> rows;
};

// The bytes of values that the message describes, or -1.
int64_t described_bytes(const sendrecv::VariableMessage& message) {
  static const std::map<int, int64_t> sizes{{0, 1},   {1, 2},  {2, 4},  {3, 8},  {4, 2},  {5, 4},
                                            {6, 8},   {19, 8}, {20, 1}, {21, 1}, {22, 2}, {23, 8},
                                            {24, 16}, {32, 1}, {33, 1}, {36, 2}, {37, 4}, {38, 8}};
  const auto found = sizes.find(message.data_type());
  if (found == sizes.end()) return -1;
  int64_t bytes = found->second;
  for (const int64_t size : message.dims()) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return -1;
  }
  return bytes;
}

class Store final : public sendrecv::SendRecvService {
 public:
  void SendVariable(google::protobuf::RpcController* base, const sendrecv::VariableMessage* request,
                    sendrecv::VoidMessage* /*response*/, google::protobuf::Closure* done) override {
    const brpc::ClosureGuard guard(done);
    auto* controller = static_cast<brpc::Controller*>(base);
    butil::IOBuf& attachment = controller->request_attachment();
    if (controller->has_http_request()) return keep_message(*controller, *request);
    if (attachment.empty()) return;
    const bool sparse = request->type() == sendrecv::VariableMessage::SELECTED_ROWS;
    const bool opaque = request->type() == sendrecv::VariableMessage::NCCL_ID;
    Stored stored{*request, cut_record(attachment, kValuesTag),
                  sparse ? cut_record(attachment, kRowsTag) : nullptr};
    if (!stored.values || (sparse && !stored.rows) || !attachment.empty() ||
        (!opaque && static_cast<int64_t>(stored.values->size()) != described_bytes(*request))) {
      return controller->SetFailed(brpc::EREQUEST, "the records do not match the message");
    }
    const std::lock_guard lock(mutex_);
    std::swap(variables_[request->varname()], stored);
  }

  void GetVariable(google::protobuf::RpcController* base, const sendrecv::VariableMessage* request,
                   sendrecv::VariableMessage* response, google::protobuf::Closure* done) override {
    const brpc::ClosureGuard guard(done);
    auto* controller = static_cast<brpc::Controller*>(base);
    controller->set_response_compress_type(controller->request_compress_type());
    controller->set_response_checksum_type(controller->request_checksum_type());
    const std::lock_guard lock(mutex_);
    const auto found = variables_.find(request->varname());
    if (found == variables_.end()) return;
    const auto& [message, values, rows] = found->second;
    *response = message;
    response->set_varname(request->out_varname());
    if (values) append_record(controller->response_attachment(), kValuesTag, *values, values);
    if (rows) append_record(controller->response_attachment(), kRowsTag, *rows, rows);
  }

 private:
  // Parsing has made the elements one array already, so they are kept without another copy.
  void keep_message(brpc::Controller& controller, const sendrecv::VariableMessage& request) {
    if (request.dims().empty() && request.serialized().empty()) return;
    if (static_cast<int64_t>(request.serialized().size()) != described_bytes(request))
      return controller.SetFailed(brpc::EREQUEST, "the elements do not match the message");
    Stored stored;
    stored.message.Swap(const_cast<sendrecv::VariableMessage*>(&request));
    const std::lock_guard lock(mutex_);
    std::swap(variables_[stored.message.varname()], stored);
  }

  std::shared_ptr<Array> cut_record(butil::IOBuf& attachment, int32_t wanted) {
    int32_t tag = 0;
    uint64_t length = 0;
    if (attachment.cutn(&tag, sizeof tag) != sizeof tag ||
        attachment.cutn(&length, sizeof length) != sizeof length || tag != wanted ||
        length > attachment.size()) {
      return nullptr;
    }
    auto array = std::make_shared<Array>(length);
    attachment.cutn(array->data(), length);
    return array;
  }

  std::mutex mutex_;
  std::map<std::string, Stored> variables_;
};

}  // namespace

int serve() {
  Store store;
  brpc::Server server;
  brpc::ServerOptions options;
  options.has_builtin_services = false;
  options.h2_settings.stream_window_size = kWindowSize;
  options.h2_settings.connection_window_size = kWindowSize;
  if (server.AddService(&store, brpc::SERVER_DOESNT_OWN_SERVICE) != 0 ||
      server.Start("127.0.0.1:0", &options) != 0)
    return 1;
  std::cout << "listening on " << server.listen_address() << std::endl;
  server.RunUntilAskedToQuit();
  return 0;
}

}  // namespace peer
