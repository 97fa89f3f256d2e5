// Usage: fluid_peer [FLAGS] serve
//        fluid_peer [FLAGS] push ADDRESS FILE < MANIFEST
// brpc's own flags apply too, such as --max_body_size and --bthread_concurrency.
#include "fluid_peer.h"

#include <iostream>
#include <utility>
#include <vector>

DEFINE_bool(by_reference, false, "Append tensors with append_user_data rather than by copy");
DEFINE_string(protocol, "baidu_std", "What the client speaks, such as h2:grpc. The server answers any");

void peer::append_record(butil::IOBuf& out, int32_t tag, std::span<const char> bytes,
                         std::shared_ptr<const void> owner) {
  const auto length = static_cast<int64_t>(bytes.size());
  out.append(&tag, sizeof tag);
  out.append(&length, sizeof length);
  if (bytes.empty()) return;
  if (FLAGS_by_reference) {
    out.append_user_data(const_cast<char*>(bytes.data()), bytes.size(), [owner = std::move(owner)](void*) {});
  } else {
    out.append(bytes.data(), bytes.size());
  }
}

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 1 && args[0] == "serve") return peer::serve();
  if (args.size() == 3 && args[0] == "push") return peer::push(args[1], args[2]);
  std::cerr << "the head of fluid_peer.cc has the usage\n";
  return 2;
}
