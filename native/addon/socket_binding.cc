// Sockets for JavaScript. src/transport/socket/native.ts declares each function's signature.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "addon/binding.h"
#include "addon/js_memory.h"
#include "addon/spinner.h"
#include "core/lender.h"
#include "core/socket.h"

namespace tensorwire::addon {
namespace {

// The loop's own poll does the looking.
void spin(Environment& environment) {
  if (environment.spin_nanoseconds > 0 && environment.socket_spinner != nullptr)
    environment.socket_spinner->renew();
}

class Watcher;
// Shared by a Watcher and its JavaScript handle, either of which may end first. Null once closed.
using WatcherSlot = std::shared_ptr<Watcher*>;

// Owns a descriptor and tells JavaScript when it is ready. It does no I/O itself: JavaScript does, at a
// moment when it can name the buffers.
class Watcher final : public LoopHandle {
 public:
  // Takes `fd` even on failure, when it returns null and sets `status` to -errno.
  static WatcherSlot open(Napi::Env env, int fd, Napi::Function callback, int& status) {
    auto* self = new Watcher(env, fd, callback);
    status = uv_poll_init(self->environment().loop(), &self->poll_, fd);
    if (status != 0) {
      ::close(fd);
      delete self;
      return nullptr;
    }
    self->adopt(&self->poll_);
    return self->slot_;
  }

  void watch(int events) {
    uv_poll_start(&poll_, events, [](uv_poll_t* poll, int status, int ready) {
      const Watcher& self = from<Watcher>(poll);
      self.environment().call_from_loop(self.callback_, status < 0 ? -1 : ready);
      spin(self.environment());
    });
  }

  ssize_t lend(IOBuf& bytes, IOBuf& loan, bool may_lend) {
    if (!lender_) lender_ = std::make_unique<net::Lender>();
    return lender_->write(bytes, loan, fd_, may_lend);
  }

  void close() override {
    if (*slot_ == nullptr) return;
    *slot_ = nullptr;
    LoopHandle::close();
    lender_.reset();
    ::close(fd_);
  }

 private:
  Watcher(Napi::Env env, int fd, Napi::Function callback)
      : LoopHandle(Environment::of(env)), fd_(fd), callback_(Napi::Persistent(callback)) {}

  uv_poll_t poll_{};
  int fd_;
  std::unique_ptr<net::Lender> lender_;
  Napi::FunctionReference callback_;
  WatcherSlot slot_ = std::make_shared<Watcher*>(this);
};

Watcher* watcher(Args args) { return *handle_arg<WatcherSlot>(args[0]); }

net::Endpoint endpoint_args(Args args) {
  if (args[1].IsUndefined()) return {args[0].As<Napi::String>(), std::nullopt};
  return {args[0].As<Napi::String>(), static_cast<uint16_t>(int_arg(args[1]))};
}

Napi::Value listen_on(Args args) {
  return number(args, net::listen_on(endpoint_args(args), args[2].ToBoolean()));
}

Napi::Value duplicate(Args args) { return number(args, net::duplicate(int_arg(args[0]))); }

Napi::Value peek_into(Args args) {
  return number(args, net::peek_into(int_arg(args[0]), bytes_of(args.Env(), args[1])));
}

Napi::Value connect_to(Args args) { return number(args, net::connect_to(endpoint_args(args))); }

Napi::Value accept_from(Args args) { return number(args, net::accept_from(int_arg(args[0]))); }

Napi::Value pending_error(Args args) { return number(args, net::pending_error(int_arg(args[0]))); }

Napi::Value detect_dead_peer(Args args) {
  net::detect_dead_peer(int_arg(args[0]), int_arg(args[1]));
  return args.Env().Undefined();
}

Napi::Value name_socket(Args args) {
  net::name_socket(int_arg(args[0]));
  return args.Env().Undefined();
}

Napi::Value unacknowledged(Args args) { return number(args, net::unacknowledged_bytes(int_arg(args[0]))); }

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
  return number(args,
                net::write_from(int_arg(args[0]), first_bytes_of(args.Env(), args[1], size_arg(args[2]))));
}

Napi::Value watcher_open(Args args) {
  int status = 0;
  WatcherSlot slot = Watcher::open(args.Env(), int_arg(args[0]), args[1].As<Napi::Function>(), status);
  if (!slot) return number(args, status);
  return Napi::External<WatcherSlot>::New(args.Env(), new WatcherSlot(std::move(slot)),
                                          [](Napi::Env, WatcherSlot* dropped) { delete dropped; });
}

Napi::Value watcher_watch(Args args) {
  if (Watcher* open = watcher(args)) open->watch(int_arg(args[1]));
  return args.Env().Undefined();
}

Napi::Value watcher_lend(Args args) {
  Watcher* open = watcher(args);
  if (open == nullptr) return number(args, -ECONNRESET);
  return number(args,
                open->lend(handle_arg<IOBuf>(args[1]), handle_arg<IOBuf>(args[2]), args[3].ToBoolean()));
}

Napi::Value finish(Args args) { return number(args, shutdown(int_arg(args[0]), SHUT_WR)); }

Napi::Value set_spin(Args args) {
  Environment& environment = *Environment::of(args.Env());
  environment.spin_nanoseconds = 1000 * size_arg(args[0]);
  if (environment.socket_spinner == nullptr) {
    environment.socket_spinner =
        new Spinner(args.Env(), [&environment] { environment.socket_spinner->wait(); });
    environment.socket_spinner->keep_alive(false);
  }
  return args.Env().Undefined();
}

Napi::Value watcher_keep_alive(Args args) {
  if (Watcher* open = watcher(args)) open->keep_alive(args[1].As<Napi::Boolean>());
  return args.Env().Undefined();
}

Napi::Value watcher_close(Args args) {
  if (Watcher* open = watcher(args)) open->close();
  return args.Env().Undefined();
}

}  // namespace

void define_socket(Napi::Object exports) {
  define<listen_on>(exports, "socketListen");
  define<connect_to>(exports, "socketConnect");
  define<accept_from>(exports, "socketAccept");
  define<pending_error>(exports, "socketError");
  define<endpoint<net::local_endpoint>>(exports, "socketLocal");
  define<endpoint<net::peer_endpoint>>(exports, "socketPeer");
  define<detect_dead_peer>(exports, "socketDetectDeadPeer");
  define<name_socket>(exports, "socketName");
  define<unacknowledged>(exports, "socketUnacknowledged");
  define<duplicate>(exports, "socketDuplicate");
  define<peek_into>(exports, "socketPeek");
  define<read_into>(exports, "socketRead");
  define<write_from>(exports, "socketWrite");
  define<watcher_open>(exports, "watcherOpen");
  define<watcher_watch>(exports, "watcherWatch");
  define<watcher_lend>(exports, "watcherLend");
  define<finish>(exports, "socketFinish");
  define<set_spin>(exports, "setSpin");
  define<watcher_keep_alive>(exports, "watcherKeepAlive");
  define<watcher_close>(exports, "watcherClose");
}

}  // namespace tensorwire::addon
