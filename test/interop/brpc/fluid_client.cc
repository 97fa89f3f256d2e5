#include <brpc/channel.h>
#include <bthread/bthread.h>
#include <butil/crc32c.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <iostream>
#include <limits>
#include <random>
#include <sstream>
#include <utility>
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

  // Call it whenever the values have changed. The message is then sent as it is, so this copy is not timed.
  void update_message() {
    if (elements_in_message()) message.set_serialized(values.data(), values.size());
  }

  void append_to(butil::IOBuf& out) const {
    if (elements_in_message()) return;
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
    options.protocol = FLAGS_protocol;
    for (const char* flag : {"h2_client_stream_window_size", "h2_client_connection_window_size"}) {
      gflags::SetCommandLineOptionWithMode(flag, std::to_string(kWindowSize).c_str(),
                                           gflags::SET_FLAG_IF_DEFAULT);
    }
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

  butil::IOBuf fetch(const Variable& variable) {
    const std::string& name = variable.message.varname();
    brpc::Controller controller;
    prepare(controller);
    sendrecv::VariableMessage request;
    sendrecv::VariableMessage reply;
    request.set_varname(name);
    request.set_out_varname(name);
    stub_.GetVariable(&controller, &request, &reply, nullptr);
    require(!controller.Failed(), controller.ErrorText());
    require(reply.SerializeAsString() == variable.message.SerializeAsString(),
            name + " came back described otherwise");
    return controller.response_attachment().movable();
  }

  void fetch_and_compare(const Variable& variable) {
    butil::IOBuf expected;
    variable.append_to(expected);
    require(fetch(variable).equals(expected), variable.message.varname() + " came back with other bytes");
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

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

struct Speed {
  double calls_a_second;
  double p99_micros;
};

// Keeps `in_flight` calls going for `seconds`, each on a bthread of its own, whose number `action` gets.
Speed repeat(const std::function<void(size_t)>& action, size_t in_flight, double seconds) {
  const Clock::time_point start = Clock::now();
  std::vector<std::vector<double>> latencies(in_flight);
  std::vector<std::function<void()>> lanes(in_flight);
  std::vector<bthread_t> ids(in_flight);
  const auto run = [](void* lane) -> void* {
    (*static_cast<std::function<void()>*>(lane))();
    return nullptr;
  };
  for (size_t lane = 0; lane < in_flight; ++lane) {
    lanes[lane] = [&, lane] {
      for (Clock::time_point now = start; seconds_between(start, now) < seconds;) {
        action(lane);
        const Clock::time_point before = std::exchange(now, Clock::now());
        latencies[lane].push_back(seconds_between(before, now));
      }
    };
    Client::require(bthread_start_background(&ids[lane], nullptr, run, &lanes[lane]) == 0, "no bthread");
  }
  for (const bthread_t id : ids) bthread_join(id, nullptr);
  const double elapsed = seconds_between(start, Clock::now());
  std::vector<double> all;
  for (const auto& lane : latencies) all.insert(all.end(), lane.begin(), lane.end());
  std::sort(all.begin(), all.end());
  return {static_cast<double>(all.size()) / elapsed, 1e6 * all[all.size() * 99 / 100]};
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
    variable.update_message();
  }
  Client client(address);
  for (const Variable& variable : variables) client.send(variable);
  for (const Variable& variable : variables) client.fetch_and_compare(variable);
  std::cout << variables.size() << " variables came back the same" << std::endl;
  return 0;
}

// The steps of bench/peers/drive.js.
int bench(bool fetching, const std::string& address, size_t bytes, size_t in_flight, double seconds) {
  Client::require(!fetching || !elements_in_message(), "only baidu_std's fetch is measured");
  std::vector<char> values(bytes);
  std::mt19937 random(std::random_device{}());
  Variable variable{{}, values, {}, bytes > 0};
  const auto refill = [&] {
    for (char& byte : values) byte = static_cast<char>(random());
    variable.update_message();
  };
  variable.message.set_varname("w");
  if (variable.has_tensor) {
    variable.message.set_data_type(sendrecv::VariableMessage::FP32);
    variable.message.add_dims(static_cast<int64_t>(bytes / sizeof(float)));
  }
  Client client(address);
  // A fetch ends with one contiguous array, in reused memory, as ours does.
  std::vector<std::vector<char>> arrays(fetching ? in_flight : 0, values);
  const auto action = [&](size_t lane) {
    if (!fetching) return client.send(variable);
    client.fetch(variable).copy_to(arrays[lane].data(), bytes, sizeof(int32_t) + sizeof(int64_t));
  };
  refill();
  client.send(variable);
  repeat(action, in_flight, seconds);
  refill();
  if (fetching) client.send(variable);
  std::cout << "started" << std::endl;
  const Speed speed = repeat(action, in_flight, seconds);
  std::cout << speed.calls_a_second << " " << speed.p99_micros << std::endl;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  if (variable.has_tensor) client.fetch_and_compare(variable);
  Client::require(!fetching || arrays.front() == values, "other bytes were fetched");
  return 0;
}

int checksum(size_t bytes, double seconds) {
  std::vector<char> values(bytes);
  for (size_t at = 0; at < bytes; ++at) values[at] = static_cast<char>(at % 251);
  uint32_t crc = 0;
  const Speed speed = repeat([&](size_t) { crc = butil::crc32c::Value(values.data(), bytes); }, 1, seconds);
  std::cout << speed.calls_a_second << " " << crc << std::endl;
  return 0;
}

}  // namespace peer
