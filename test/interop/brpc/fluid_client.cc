#include <brpc/channel.h>
#include <bthread/bthread.h>
#include <google/protobuf/text_format.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <vector>

#include "fluid_peer.h"

DEFINE_int32(compress_type, 0, "brpc's compress_type for requests");
DEFINE_bool(checksum, false, "Add a CRC32C to requests");

namespace peer {
namespace {

using Clock = std::chrono::steady_clock;

struct Variable {
  sendrecv::VariableMessage message;
  std::span<const char> values;
  std::span<const char> rows;
  bool has_tensor = true;

  void append_to(butil::IOBuf& out) const {
    if (has_tensor) append_record(out, kValuesTag, values, nullptr);
    if (message.type() == sendrecv::VariableMessage::SELECTED_ROWS)
      append_record(out, kRowsTag, rows, nullptr);
  }
};

// Any failure ends the process with a line on stderr.
class Client {
 public:
  explicit Client(const std::string& address) {
    brpc::ChannelOptions options;
    options.timeout_ms = 60000;
    options.connect_timeout_ms = 5000;
    options.max_retry = 0;
    require(channel_.Init(address.c_str(), &options) == 0, "bad address " + address);
  }

  void send(const Variable& variable) {
    brpc::Controller controller;
    prepare(controller);
    variable.append_to(controller.request_attachment());
    sendrecv::VoidMessage reply;
    stub_.SendVariable(&controller, &variable.message, &reply, nullptr);
    if (controller.Failed()) require(false, controller.ErrorText());
  }

  void fetch_and_compare(const Variable& variable) {
    const std::string& name = variable.message.varname();
    brpc::Controller controller;
    prepare(controller);
    sendrecv::VariableMessage request;
    sendrecv::VariableMessage reply;
    request.set_varname(name);
    request.set_out_varname(name);
    stub_.GetVariable(&controller, &request, &reply, nullptr);
    require(!controller.Failed(), controller.ErrorText());
    butil::IOBuf expected;
    variable.append_to(expected);
    require(reply.SerializeAsString() == variable.message.SerializeAsString(),
            name + " came back described otherwise");
    require(controller.response_attachment().equals(expected), name + " came back with other bytes");
  }

  static void require(bool condition, const std::string& problem) {
    if (condition) return;
    std::cerr << problem << std::endl;
    std::_Exit(1);
  }

 private:
  static void prepare(brpc::Controller& controller) {
    controller.set_request_compress_type(static_cast<brpc::CompressType>(FLAGS_compress_type));
    if (FLAGS_checksum) controller.set_request_checksum_type(brpc::CHECKSUM_TYPE_CRC32C);
  }

  brpc::Channel channel_;
  sendrecv::SendRecvService_Stub stub_{&channel_};
};

// Keeps `in_flight` pushes going for `seconds`, each on a bthread of its own. Returns calls a second.
double push_for(Client& client, const Variable& variable, int in_flight, double seconds) {
  struct Load {
    Client& client;
    const Variable& variable;
    Clock::time_point end;
    std::atomic<int64_t> calls{0};
  };
  const Clock::time_point start = Clock::now();
  Load load{client, variable,
            start + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds))};
  const auto lane = [](void* data) -> void* {
    auto& shared = *static_cast<Load*>(data);
    int64_t calls = 0;
    for (; Clock::now() < shared.end; ++calls) shared.client.send(shared.variable);
    shared.calls += calls;
    return nullptr;
  };
  std::vector<bthread_t> lanes(static_cast<size_t>(in_flight));
  for (bthread_t& id : lanes)
    Client::require(bthread_start_background(&id, nullptr, lane, &load) == 0, "no bthread");
  for (const bthread_t id : lanes) bthread_join(id, nullptr);
  return static_cast<double>(load.calls) / std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

// Each line of standard input is a variable: the offset and length in the file of its values, the same for
// its row ids, then its VariableMessage as protobuf text. All are pushed, then fetched back and compared.
int push(const std::string& address, const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string file = contents.str();
  const auto read_range = [&file](std::istream& line) {
    size_t offset = 0;
    size_t length = 0;
    Client::require(line >> offset >> length && offset + length <= file.size(),
                    "a range lies outside the file");
    return std::span(file).subspan(offset, length);
  };
  std::vector<Variable> variables;
  for (std::string text; std::getline(std::cin, text);) {
    std::istringstream line(text);
    Variable& variable = variables.emplace_back();
    variable.values = read_range(line);
    variable.rows = read_range(line);
    std::getline(line, text);
    Client::require(google::protobuf::TextFormat::ParseFromString(text, &variable.message),
                    "bad message " + text);
  }
  Client client(address);
  for (const Variable& variable : variables) client.send(variable);
  for (const Variable& variable : variables) client.fetch_and_compare(variable);
  std::cout << variables.size() << " variables came back the same" << std::endl;
  return 0;
}

// The steps of bench/peers/drive.js.
int bench(const std::string& address, size_t bytes, int in_flight, double seconds) {
  std::vector<char> values(bytes);
  std::mt19937 random(std::random_device{}());
  const auto refill = [&] {
    for (char& byte : values) byte = static_cast<char>(random());
  };
  Variable variable{{}, values, {}, bytes > 0};
  variable.message.set_varname("w");
  if (variable.has_tensor) {
    variable.message.set_data_type(sendrecv::VariableMessage::FP32);
    variable.message.add_dims(static_cast<int64_t>(bytes / sizeof(float)));
  }
  Client client(address);
  refill();
  push_for(client, variable, in_flight, seconds / 2);
  refill();
  const double rate = push_for(client, variable, in_flight, seconds);
  if (variable.has_tensor) client.fetch_and_compare(variable);
  std::cout << rate << std::endl;
  return 0;
}

}  // namespace peer
