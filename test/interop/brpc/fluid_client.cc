#include <brpc/channel.h>
#include <google/protobuf/text_format.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <vector>

#include "fluid_peer.h"

DEFINE_int32(compress_type, 0, "brpc's compress_type for requests");
DEFINE_bool(checksum, false, "Add a CRC32C to requests");

namespace peer {
namespace {

struct Variable {
  sendrecv::VariableMessage message;
  std::span<const char> values;
  std::span<const char> rows;

  void update_message() {
    if (elements_in_message()) message.set_serialized(values.data(), values.size());
  }

  void append_to(butil::IOBuf& out) const {
    if (elements_in_message()) return;
    append_record(out, kValuesTag, values, nullptr);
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

}  // namespace peer
