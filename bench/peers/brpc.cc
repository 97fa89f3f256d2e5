// bench.proto's client and server on real brpc. Like ours, a receiver checks the description and ends with
// one contiguous array, in reused memory. drive.js has the command line, to which `crc BYTES SECONDS` and
// brpc's own flags are added.
#include <brpc/channel.h>
#include <brpc/server.h>
#include <bthread/bthread.h>
#include <butil/crc32c.h>

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "bench.pb.h"
#include "drive.h"

DEFINE_bool(by_reference, false, "Append tensors with append_user_data rather than by copy");
DEFINE_string(protocol, "baidu_std", "What the client speaks, such as h2:grpc. The server answers any");
DEFINE_uint32(clients, 1, "How many connections to open");

namespace bench {
namespace {

using Array = std::string;
using google::protobuf::Closure;
using google::protobuf::RpcController;

// For the HTTP/2 windows of both ends. brpc never waits for credit, so all that is in flight must fit them.
constexpr int32_t kWindowSize = 1 << 30;

// Fresh pages would cost brpc most of its speed, so it gets a pool as we have.
std::shared_ptr<Array> pooled_array(size_t size) {
  static std::mutex mutex;
  static auto* const idle = new std::vector<Array*>();
  Array* array = nullptr;
  if (const std::lock_guard lock(mutex); !idle->empty()) {
    array = idle->back();
    idle->pop_back();
  }
  if (array == nullptr) array = new Array();
  array->resize(size);
  return {array, [](Array* done) {
            const std::lock_guard lock(mutex);
            idle->push_back(done);
          }};
}

// With no `attachment`, as over gRPC, the elements go in the message.
void write_tensor(const std::shared_ptr<Array>& array, Batch& batch, butil::IOBuf* attachment) {
  if (batch.tensors().empty()) {
    tensorwire::TensorInfo& info = *batch.add_tensors();
    info.set_name("x");
    info.set_dtype("float32");
    info.add_shape(static_cast<int64_t>(array->size() / sizeof(float)));
    if (attachment == nullptr) batch.set_attachment(*array);
  }
  if (attachment == nullptr) return;
  if (FLAGS_by_reference) {
    attachment->append_user_data(array->data(), array->size(), [array](void*) {});
  } else {
    attachment->append(*array);
  }
}

// Null if there is none. Parsing has made the elements of a message one array already, so that is taken.
std::shared_ptr<Array> read_tensor(Batch& batch, butil::IOBuf& attachment) {
  if (batch.tensors().empty()) return nullptr;
  const tensorwire::TensorInfo& info = batch.tensors(0);
  const size_t size = attachment.size() + batch.attachment().size();
  require(info.dtype() == "float32" && info.shape_size() == 1 &&
              static_cast<size_t>(info.shape(0)) * sizeof(float) == size,
          "the elements do not match the message");
  if (attachment.empty()) return std::make_shared<Array>(std::move(*batch.mutable_attachment()));
  std::shared_ptr<Array> array = pooled_array(size);
  attachment.cutn(array->data(), size);
  return array;
}

class Service final : public Batches {
 public:
  void Push(RpcController* call, const Batch* request, Batch* /*reply*/, Closure* done) override {
    const brpc::ClosureGuard guard(done);
    keep(call, request);
  }

  void Fetch(RpcController* call, const Batch* request, Batch* reply, Closure* done) override {
    const brpc::ClosureGuard guard(done);
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Array> array = kept_.at(request->name());
    lock.unlock();
    answer(call, array, reply);
  }

  void Echo(RpcController* call, const Batch* request, Batch* reply, Closure* done) override {
    const brpc::ClosureGuard guard(done);
    answer(call, keep(call, request), reply);
  }

 private:
  std::shared_ptr<Array> keep(RpcController* call, const Batch* request) {
    std::shared_ptr<Array> array =
        read_tensor(*const_cast<Batch*>(request), static_cast<brpc::Controller*>(call)->request_attachment());
    if (!array) return nullptr;
    const std::lock_guard lock(mutex_);
    return kept_[request->name()] = array;
  }

  static void answer(RpcController* base, const std::shared_ptr<Array>& array, Batch* reply) {
    auto* call = static_cast<brpc::Controller*>(base);
    write_tensor(array, *reply, call->has_http_request() ? nullptr : &call->response_attachment());
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Array>> kept_;
};

void serve(const std::string& host) {
  Service service;
  brpc::Server server;
  brpc::ServerOptions options;
  options.has_builtin_services = false;
  options.h2_settings.stream_window_size = kWindowSize;
  options.h2_settings.connection_window_size = kWindowSize;
  // ServerOptions has a worker count of its own, which would override the flag's.
  if (!gflags::GetCommandLineFlagInfoOrDie("bthread_concurrency").is_default) options.num_threads = 0;
  require(server.AddService(&service, brpc::SERVER_DOESNT_OWN_SERVICE) == 0 &&
              server.Start((host + ":0").c_str(), &options) == 0,
          "cannot listen");
  std::cout << "listening on " << server.listen_address() << std::endl;
  server.RunUntilAskedToQuit();
}

// Keeps `in_flight` calls going for `seconds`, each on a bthread of its own, whose number `action` gets.
Latencies repeat(const std::function<void(size_t)>& action, size_t in_flight, double seconds) {
  const Clock::time_point start = Clock::now();
  const auto end = start + std::chrono::duration<double>(seconds);
  std::vector<Latencies> latencies(in_flight);
  std::vector<std::function<void()>> lanes(in_flight);
  std::vector<bthread_t> ids(in_flight);
  const auto run = [](void* lane) -> void* {
    (*static_cast<std::function<void()>*>(lane))();
    return nullptr;
  };
  for (size_t lane = 0; lane < in_flight; ++lane) {
    lanes[lane] = [&, lane] {
      for (Clock::time_point now = start; now < end;) {
        action(lane);
        const Clock::time_point before = std::exchange(now, Clock::now());
        latencies[lane].push_back(std::chrono::duration<double>(now - before).count());
      }
    };
    require(bthread_start_background(&ids[lane], nullptr, run, &lanes[lane]) == 0, "no bthread");
  }
  for (const bthread_t id : ids) bthread_join(id, nullptr);
  Latencies all;
  for (const Latencies& lane : latencies) all.insert(all.end(), lane.begin(), lane.end());
  return all;
}

class Client {
 public:
  Client(const std::string& address, size_t size) : channels_(FLAGS_clients) {
    for (const char* flag : {"h2_client_stream_window_size", "h2_client_connection_window_size"})
      gflags::SetCommandLineOption(flag, std::to_string(kWindowSize).c_str());
    brpc::ChannelOptions options;
    options.protocol = FLAGS_protocol;
    options.timeout_ms = 60000;
    options.connect_timeout_ms = 5000;
    options.max_retry = 0;
    for (brpc::Channel& channel : channels_) {
      // Channels of one group share a connection.
      options.connection_group += "+";
      require(channel.Init(address.c_str(), &options) == 0, "bad address");
    }
    const std::vector<char> bytes = random_bytes(size);
    values = std::make_shared<Array>(bytes.begin(), bytes.end());
    named_.set_name("w");
    // The message is made once, so that the copy which gRPC needs is not timed.
    butil::IOBuf unused;
    filled_ = named_;
    if (size > 0) write_tensor(values, filled_, attaches_ ? &unused : nullptr);
  }

  // Gives the reply's tensor.
  std::shared_ptr<Array> call(decltype(&Batches_Stub::Push) method, size_t lane) {
    const bool sends = method != &Batches_Stub::Fetch && !values->empty();
    brpc::Controller call;
    if (sends && attaches_) write_tensor(values, filled_, &call.request_attachment());
    Batch reply;
    Batches_Stub stub(&channels_[lane % channels_.size()]);
    (stub.*method)(&call, sends ? &filled_ : &named_, &reply, nullptr);
    if (call.Failed()) require(false, call.ErrorText().c_str());
    return read_tensor(reply, call.response_attachment());
  }

  std::shared_ptr<Array> values;

 private:
  std::deque<brpc::Channel> channels_;
  bool attaches_ = FLAGS_protocol == "baidu_std";
  Batch named_;
  Batch filled_;
};

void call(const std::string& action, const std::string& address, size_t size, size_t in_flight) {
  const auto method = action == "push"    ? &Batches_Stub::Push
                      : action == "fetch" ? &Batches_Stub::Fetch
                                          : &Batches_Stub::Echo;
  Client client(address, size);
  if (action == "fetch") client.call(&Batches_Stub::Push, 0);
  std::mutex mutex;
  std::shared_ptr<Array> fetched;
  const auto once = [&](size_t lane) {
    std::shared_ptr<Array> array = client.call(method, lane);
    if (!array) return;
    const std::lock_guard lock(mutex);
    fetched.swap(array);
  };
  drive([&](double seconds) { return repeat(once, in_flight, seconds); });
  if (size == 0) return;
  if (!fetched) fetched = client.call(&Batches_Stub::Fetch, 0);
  require(*fetched == *client.values, "other bytes came back");
}

// Prints how many times a second brpc takes the CRC32C of that many bytes, and the CRC.
void checksum(size_t size, double seconds) {
  std::vector<char> values(size);
  for (size_t at = 0; at < size; ++at) values[at] = static_cast<char>(at % 251);
  uint32_t crc = 0;
  const Clock::time_point start = Clock::now();
  const size_t count =
      repeat([&](size_t) { crc = butil::crc32c::Value(values.data(), size); }, 1, seconds).size();
  std::cout << static_cast<double>(count) / seconds_since(start) << " " << crc << std::endl;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(0) == "serve") {
    bench::serve(args.at(1));
  } else if (args[0] == "crc") {
    bench::checksum(std::stoul(args.at(1)), std::stod(args.at(2)));
  } else {
    bench::call(args[0], args.at(1), std::stoul(args.at(2)), std::stoul(args.at(3)));
  }
}
