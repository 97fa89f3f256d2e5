// RDMA for JavaScript. src/transport/rdma/native.ts declares each function's signature.
#include "addon/binding.h"

#if defined(__linux__)
#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "addon/js_memory.h"
#include "addon/spinner.h"
#include "addon/watcher.h"
#include "rdma/channel.h"

namespace tensorwire::addon {
namespace {

rdma::Origin chosen(Args args, size_t at) {
  rdma::Choice choice;
  if (args[at].IsString()) choice.device = args[at].As<Napi::String>();
  if (args[at + 1].IsNumber()) choice.port = int_arg(args[at + 1]);
  if (args[at + 2].IsNumber()) choice.gid_index = int_arg(args[at + 2]);
  return rdma::choose(choice);
}

// Watches a channel, through a descriptor of its own for the completions.
class RdmaLink final : public Watcher {
 public:
  explicit RdmaLink(Args args) : Watcher(args), channel_(std::make_unique<rdma::Channel>(chosen(args, 2))) {
    fd_ = fcntl(channel_->descriptor(), F_DUPFD_CLOEXEC, 0);
    if (fd_ < 0) throw rdma::Error("watch for completions", errno);
  }

  // Whatever is done to it may change what holds, or take a completion that would have woken us.
  rdma::Channel& use() {
    spinner_->renew();
    return *channel_;
  }
  const rdma::Channel& channel() const { return *channel_; }

  void watch(int events) override {
    events_ = events;
    spinner_->renew();
  }

  void keep_process_alive(bool wanted) override {
    keep_alive(wanted);
    spinner_->keep_alive(wanted);
  }

  void close() override {
    if (*slot_ != nullptr) spinner_->close();
    Watcher::close();
    channel_.reset();
  }

 private:
  void start() override {
    spinner_ = new Spinner(environment().env(), [this, slot = slot_] {
      if (*slot != nullptr) spin();
    });
    uv_poll_start(&poll_, UV_READABLE, [](uv_poll_t* poll, int status, int) {
      RdmaLink& self = from<RdmaLink>(poll);
      if (status < 0) self.channel_->fail("the device has gone");
      self.use().wake();
      self.spin();
    });
  }

  void spin() {
    if (const int ready = channel_->ready(events_); ready != 0) {
      spinner_->renew();
      environment().call_from_loop(callback_, ready);
    } else if (!spinner_->wait() && !channel_->sleep(events_)) {
      spinner_->renew();
    }
  }

  std::unique_ptr<rdma::Channel> channel_;
  Spinner* spinner_ = nullptr;
  int events_ = 0;
};

RdmaLink& rdma_link(Args args) {
  if (RdmaLink* link = Watcher::of<RdmaLink>(args)) return *link;
  throw rdma::Error("the link is closed");
}

// TypeScript says what the failure means for the connection.
template <auto Function>
auto translated(Args args) {
  try {
    return Function(args);
  } catch (const rdma::Error& error) {
    throw Environment::of(args.Env())->error("DEVICE", error.what());
  }
}

Napi::Value gid_bytes(Args args, const rdma::ibv_gid& gid) {
  return Napi::Buffer<uint8_t>::Copy(args.Env(), gid.raw, sizeof gid.raw);
}

Napi::Value ports(Args args) {
  Napi::Array result = Napi::Array::New(args.Env());
  for (const rdma::Port& port : rdma::list_ports()) {
    Napi::Array gids = Napi::Array::New(args.Env());
    for (const rdma::Gid& gid : port.gids)
      gids.Set(static_cast<uint32_t>(gid.index), gid_bytes(args, gid.value));
    Napi::Object entry = Napi::Object::New(args.Env());
    entry.Set("device", port.device->name);
    entry.Set("port", port.number);
    entry.Set("active", port.attributes.state == rdma::kPortActive);
    entry.Set("ethernet", port.attributes.link_layer == rdma::kEthernet);
    entry.Set("gids", gids);
    result.Set(result.Length(), entry);
  }
  return result;
}

void check_choice(Args args) { chosen(args, 0); }

Napi::Value registered_bytes(Args args) { return number(args, rdma::registered_bytes()); }

Napi::Value hello(Args args) {
  const rdma::Hello own = rdma_link(args).channel().hello();
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set("bufferSize", own.buffer_size);
  result.Set("sendDepth", own.send_depth);
  result.Set("receiveDepth", own.receive_depth);
  result.Set("lid", own.route.lid);
  result.Set("gid", gid_bytes(args, own.route.gid));
  result.Set("queuePair", own.route.number);
  return result;
}

void connect(Args args) {
  const auto given = args[1].As<Napi::Object>();
  const auto field = [&](const char* name) { return given.Get(name).As<Napi::Number>().Uint32Value(); };
  rdma::Hello peer{{{}, static_cast<uint16_t>(field("lid")), field("queuePair")},
                   field("bufferSize"),
                   field("sendDepth"),
                   field("receiveDepth")};
  const std::span<uint8_t> gid = first_bytes_of(args.Env(), given.Get("gid"), sizeof peer.route.gid.raw);
  std::copy(gid.begin(), gid.end(), peer.route.gid.raw);
  rdma_link(args).use().connect(peer);
}

Napi::Value rdma_read(Args args) {
  const std::span<uint8_t> first = bytes_of(args.Env(), args[1]);
  const std::span<uint8_t> second = first_bytes_of(args.Env(), args[3], size_arg(args[4]));
  return number(args, rdma_link(args).use().read(first.subspan(std::min(first.size(), size_arg(args[2]))),
                                                 second, [&] { return holder_of(args.Env(), args[1]); }));
}

Napi::Value rdma_write(Args args) {
  return number(args, rdma_link(args).use().write(handle_arg<IOBuf>(args[1])));
}

Napi::Value rdma_write_bytes(Args args) {
  return number(args, rdma_link(args).use().write(bytes_of(args.Env(), args[1])));
}

Napi::Value held_bytes(Args args) { return number(args, rdma_link(args).channel().held_bytes()); }

Napi::Value delivered(Args args) {
  const std::optional<uint64_t> count = rdma_link(args).channel().delivered();
  return count ? number(args, *count) : args.Env().Undefined();
}

Napi::Value rdma_finish(Args args) { return Napi::Boolean::New(args.Env(), rdma_link(args).use().finish()); }

void fail(Args args) { rdma_link(args).use().fail(args[1].As<Napi::String>()); }

template <void (rdma::Channel::*Action)()>
void act(Args args) {
  (rdma_link(args).use().*Action)();
}

}  // namespace

void define_rdma(Napi::Object exports) {
  define<translated<ports>>(exports, "rdmaPorts");
  define<translated<check_choice>>(exports, "rdmaCheckChoice");
  define<registered_bytes>(exports, "rdmaRegisteredBytes");
  define<translated<Watcher::open<RdmaLink>>>(exports, "rdmaOpen");
  define<translated<hello>>(exports, "rdmaHello");
  define<translated<connect>>(exports, "rdmaConnect");
  define<translated<act<&rdma::Channel::probe>>>(exports, "rdmaProbe");
  define<translated<rdma_read>>(exports, "rdmaRead");
  define<translated<act<&rdma::Channel::shut_out>>>(exports, "rdmaShutOut");
  define<translated<held_bytes>>(exports, "rdmaHeldBytes");
  define<translated<rdma_write>>(exports, "rdmaWrite");
  define<translated<rdma_write_bytes>>(exports, "rdmaWriteBytes");
  define<translated<delivered>>(exports, "rdmaDelivered");
  define<translated<act<&rdma::Channel::on_peer_gone>>>(exports, "rdmaPeerGone");
  define<translated<fail>>(exports, "rdmaFail");
  define<translated<rdma_finish>>(exports, "rdmaFinish");
}

}  // namespace tensorwire::addon
#else
void tensorwire::addon::define_rdma(Napi::Object /*exports*/) {}
#endif
