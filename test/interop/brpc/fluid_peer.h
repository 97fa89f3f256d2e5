// A Fluid client and server on real brpc. fluid_peer.cc has the command line.
#pragma once

#include <butil/iobuf.h>
#include <gflags/gflags.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "fluid.pb.h"

DECLARE_bool(by_reference);
DECLARE_string(protocol);

namespace peer {

constexpr int32_t kValuesTag = 8;
constexpr int32_t kRowsTag = 9;

// For the HTTP/2 windows of both ends. brpc never waits for credit, so all that is in flight must fit them.
constexpr int32_t kWindowSize = 1 << 30;

// Only baidu_std has an attachment. Elsewhere a dense tensor's elements are the message's `serialized` field.
inline bool elements_in_message() { return FLAGS_protocol != "baidu_std"; }

// With --by_reference the bytes go through append_user_data and `owner` is kept until they have been sent.
// Otherwise they are copied, as Paddle does.
void append_record(butil::IOBuf& out, int32_t tag, std::span<const char> bytes,
                   std::shared_ptr<const void> owner);

int serve();
int push(const std::string& address, const std::string& path);

}  // namespace peer
