// Shared memory for JavaScript. src/core/buffer/shared.ts and src/transport/shm/shm-link.ts declare each
// function's signature.
#include "addon/binding.h"

#if defined(__linux__)
#include <algorithm>
#include <string>

#include "addon/js_memory.h"
#include "addon/spinner.h"
#include "addon/watcher.h"
#include "shm/channel.h"
#include "shm/control.h"

namespace tensorwire::addon {
namespace {

// Watches a channel, whose socket is the descriptor.
class Link final : public Watcher {
 public:
  explicit Link(Args args) : Watcher(args), channel_(std::in_place, fd_, args[2].ToBoolean()) {}

  // Runs `action` on the channel. After a violation, this throws that every time.
  template <typename Action>
  auto use(const Action& action) {
    try {
      if (!channel_) throw shm::Violation(failure_);
      return action(*channel_);
    } catch (const shm::Violation& violation) {
      fail(violation);
      throw environment().error("CONNECTION",
                                ("the shared-memory peer broke the rules: " + failure_).c_str());
    }
  }

  void watch(int events) override {
    events_ = events;
    rouse();
  }

  void rouse() {
    if (asleep_ && channel_) channel_->stop_sleeping();
    asleep_ = false;
    spinner_->renew();
  }

  void keep_process_alive(bool wanted) override {
    keep_alive(wanted);
    spinner_->keep_alive(wanted);
  }

  template <typename... Source>
  ssize_t write(Source&&... source) {
    rouse();
    answer_due_ = true;
    return use([&](shm::Channel& channel) { return channel.write(std::forward<Source>(source)...); });
  }

  ssize_t read(std::span<uint8_t> first, std::span<uint8_t> second) {
    return use([&](shm::Channel& channel) {
      if (std::exchange(reads_early_, false)) spinner_->hold([&] { return channel.ready(events_) != 0; });
      return channel.read(first, second);
    });
  }

  // A count that the channel gives, which is 0 once it has failed.
  size_t count(size_t (shm::Channel::*query)() const) {
    size_t result = 0;
    guarded([&] { result = ((*channel_).*query)(); });
    return result;
  }

  void spin() {
    int ready = events_;
    guarded([&] { ready = channel_->ready(events_); });
    const bool answer_due = std::exchange(answer_due_, false);
    if (ready != 0) {
      spinner_->renew();
      environment().call_from_loop(callback_, ready);
    } else if (answer_due && events_ == shm::Channel::kReadable && spinner_->may_hold()) {
      // The way into JavaScript and back down to `read` is travelled while the peer is still working.
      reads_early_ = true;
      environment().call_from_loop(callback_, events_);
      reads_early_ = false;
    } else if (!spinner_->wait()) {
      asleep_ = events_ == 0;
      guarded([&] { asleep_ = channel_->sleep(events_); });
      if (!asleep_) spinner_->renew();
    }
  }

  void close() override {
    if (*slot_ != nullptr) spinner_->close();
    channel_.reset();
    Watcher::close();
  }

 private:
  void start() override {
    spinner_ = new Spinner(environment().env(), [this, slot = slot_] {
      if (*slot != nullptr) spin();
      // A second exchange in the same turn spares half the turns. More measured no faster.
      if (*slot != nullptr && answer_due_ && spinner_->may_hold()) spin();
    });
    uv_poll_start(&poll_, UV_READABLE, [](uv_poll_t* poll, int, int) { from<Link>(poll).on_control(); });
  }

  void fail(const std::exception& error) {
    if (channel_) failure_ = error.what();
    channel_.reset();
    uv_poll_stop(&poll_);
  }

  // No exception may unwind through libuv. A failed link is ready for everything, and then says why.
  template <typename Action>
  void guarded(const Action& action) {
    try {
      if (channel_) action();
    } catch (const std::exception& error) {
      fail(error);
    }
  }

  void on_control() {
    guarded([&] {
      channel_->receive_control();
      if (channel_->peer_gone()) uv_poll_stop(&poll_);
    });
    rouse();
    spin();
  }

  std::optional<shm::Channel> channel_;
  std::string failure_;
  Spinner* spinner_ = nullptr;
  int events_ = 0;
  bool asleep_ = false;
  // There has been a write since the last turn of the loop.
  bool answer_due_ = false;
  bool reads_early_ = false;
};

Link& open_link(Args args) {
  if (Link* link = Watcher::of<Link>(args)) return *link;
  throw Environment::of(args.Env())->error("CONNECTION", "the shared-memory link is closed");
}

Napi::Value shm_allocate(Args args) {
  const std::shared_ptr<shm::Segment> segment = shm::Segment::create(size_arg(args[0]));
  return expose(args.Env(), segment->bytes(), segment);
}

Napi::Value mapped_bytes(Args args) { return number(args, shm::Segment::mapped_bytes()); }

Napi::Value identify(Args args) {
  const std::optional<shm::PeerIdentity> peer = shm::peer_identity(int_arg(args[0]));
  if (!peer) return args.Env().Undefined();
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set("pid", peer->pid);
  result.Set("uid", peer->uid);
  return result;
}

Napi::Value read(Args args) {
  const std::span<uint8_t> first = bytes_of(args.Env(), args[1]);
  const std::span<uint8_t> second = first_bytes_of(args.Env(), args[3], size_arg(args[4]));
  return number(args, open_link(args).read(first.subspan(std::min(first.size(), size_arg(args[2]))), second));
}

Napi::Value write(Args args) {
  return number(args, open_link(args).write(handle_arg<IOBuf>(args[1]), args[2].As<Napi::Boolean>()));
}

Napi::Value write_bytes(Args args) {
  return number(args, open_link(args).write(bytes_of(args.Env(), args[1])));
}

template <size_t (shm::Channel::*Query)() const>
Napi::Value count(Args args) {
  Link* link = Watcher::of<Link>(args);
  return number(args, link != nullptr ? link->count(Query) : 0);
}

Napi::Value take_next(Args args) {
  const auto segment = open_link(args).use([](shm::Channel& channel) { return channel.take_next_segment(); });
  return segment ? expose(args.Env(), segment->bytes(), segment) : args.Env().Undefined();
}

Napi::Value is_segment(Args args) {
  const std::span<const BlockRef> refs = handle_arg<IOBuf>(args[0]).refs();
  return Napi::Boolean::New(args.Env(), refs.size() == 1 && shm::whole_segment(refs.front()));
}

}  // namespace

void define_shm(Napi::Object exports) {
  define<shm_allocate>(exports, "shmAllocate");
  define<mapped_bytes>(exports, "shmMappedBytes");
  define<identify>(exports, "shmIdentify");
  define<Watcher::open<Link>>(exports, "shmOpen");
  define<read>(exports, "shmRead");
  define<write>(exports, "shmWrite");
  define<write_bytes>(exports, "shmWriteBytes");
  define<count<&shm::Channel::next_segment_size>>(exports, "shmNextSize");
  define<count<&shm::Channel::pending_bytes>>(exports, "shmPendingBytes");
  define<count<&shm::Channel::unread_bytes>>(exports, "shmUnreadBytes");
  define<take_next>(exports, "shmTakeNext");
  define<is_segment>(exports, "shmIsSegment");
}

}  // namespace tensorwire::addon
#else
void tensorwire::addon::define_shm(Napi::Object /*exports*/) {}
#endif
