// Sockets for JavaScript. src/transport/native.ts declares each function's signature.
#include <sys/socket.h>

#include <algorithm>

#include "addon/js_memory.h"
#include "addon/spinner.h"
#include "addon/watcher.h"
#include "core/socket.h"
#include "core/splice_writer.h"

namespace tensorwire::addon {
namespace {

class SocketWatcher final : public Watcher {
 public:
  using Watcher::Watcher;

  void watch(int events) override {
    uv_poll_start(&poll_, events, [](uv_poll_t* poll, int status, int ready) {
      const SocketWatcher& self = from<SocketWatcher>(poll);
      Environment& environment = self.environment();
      environment.call_from_loop(self.callback_, status < 0 ? -1 : ready);
      // The loop's own poll does the looking.
      if (environment.spin_nanoseconds > 0 && environment.socket_spinner != nullptr)
        environment.socket_spinner->renew();
    });
  }

  ssize_t splice(IOBuf& bytes, IOBuf& in_flight, bool by_reference) {
    if (!splice_writer_) splice_writer_.emplace();
    return splice_writer_->write(bytes, in_flight, fd_, by_reference);
  }

  void close() override {
    splice_writer_.reset();
    Watcher::close();
  }

 private:
  std::optional<net::SpliceWriter> splice_writer_;
};

template <int (*Call)(int)>
Napi::Value on_descriptor(Args args) {
  return number(args, Call(int_arg(args[0])));
}

net::Endpoint endpoint_args(Args args) {
  if (args[1].IsUndefined()) return {args[0].As<Napi::String>(), std::nullopt};
  return {args[0].As<Napi::String>(), static_cast<uint16_t>(int_arg(args[1]))};
}

Napi::Value listen_on(Args args) {
  return number(args, net::listen_on(endpoint_args(args), args[2].ToBoolean()));
}

Napi::Value peek_into(Args args) {
  return number(args, net::peek_into(int_arg(args[0]), bytes_of(args.Env(), args[1])));
}

Napi::Value connect_to(Args args) { return number(args, net::connect_to(endpoint_args(args))); }

void detect_dead_peer(Args args) { net::detect_dead_peer(int_arg(args[0]), int_arg(args[1])); }

void name_socket(Args args) { net::name_socket(int_arg(args[0])); }

template <std::optional<net::Endpoint> (*Query)(int)>
Napi::Value endpoint(Args args) {
  const std::optional<net::Endpoint> found = Query(int_arg(args[0]));
  if (!found) return args.Env().Undefined();
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set(found->port ? "host" : "path", found->host);
  if (found->port) result.Set("port", *found->port);
  return result;
}

Napi::Value read_into(Args args) {
  const std::span<uint8_t> first = bytes_of(args.Env(), args[1]);
  return number(args,
                net::read_into(int_arg(args[0]), first.subspan(std::min(first.size(), size_arg(args[2]))),
                               first_bytes_of(args.Env(), args[3], size_arg(args[4]))));
}

Napi::Value write_from(Args args) {
  return number(args, net::write_from(int_arg(args[0]), bytes_of(args.Env(), args[1])));
}

void watcher_watch(Args args) {
  if (Watcher* open = Watcher::of(args)) open->watch(int_arg(args[1]));
}

Napi::Value watcher_splice(Args args) {
  auto* open = Watcher::of<SocketWatcher>(args);
  if (open == nullptr) return number(args, -ECONNRESET);
  return number(args,
                open->splice(handle_arg<IOBuf>(args[1]), handle_arg<IOBuf>(args[2]), args[3].ToBoolean()));
}

Napi::Value finish(Args args) { return number(args, shutdown(int_arg(args[0]), SHUT_WR)); }

void set_spin(Args args) {
  Environment& environment = *Environment::of(args.Env());
  environment.spin_nanoseconds = 1000 * size_arg(args[0]);
  if (environment.socket_spinner == nullptr) {
    environment.socket_spinner =
        new Spinner(args.Env(), [&environment] { environment.socket_spinner->wait(); });
    environment.socket_spinner->keep_alive(false);
  }
}

void watcher_keep_alive(Args args) {
  if (Watcher* open = Watcher::of(args)) open->keep_process_alive(args[1].As<Napi::Boolean>());
}

void watcher_close(Args args) {
  if (Watcher* open = Watcher::of(args)) open->close();
}

}  // namespace

void define_socket(Napi::Object exports) {
  define<listen_on>(exports, "socketListen");
  define<connect_to>(exports, "socketConnect");
  define<on_descriptor<net::accept_from>>(exports, "socketAccept");
  define<on_descriptor<net::pending_error>>(exports, "socketError");
  define<endpoint<net::local_endpoint>>(exports, "socketLocal");
  define<endpoint<net::peer_endpoint>>(exports, "socketPeer");
  define<detect_dead_peer>(exports, "socketDetectDeadPeer");
  define<name_socket>(exports, "socketName");
  define<on_descriptor<net::unacknowledged_bytes>>(exports, "socketUnacknowledged");
  define<on_descriptor<net::duplicate>>(exports, "socketDuplicate");
  define<peek_into>(exports, "socketPeek");
  define<read_into>(exports, "socketRead");
  define<write_from>(exports, "socketWrite");
  define<Watcher::open<SocketWatcher>>(exports, "watcherOpen");
  define<watcher_watch>(exports, "watcherWatch");
  define<watcher_splice>(exports, "watcherSplice");
  define<finish>(exports, "socketFinish");
  define<set_spin>(exports, "setSpin");
  define<watcher_keep_alive>(exports, "watcherKeepAlive");
  define<watcher_close>(exports, "watcherClose");
}

}  // namespace tensorwire::addon
