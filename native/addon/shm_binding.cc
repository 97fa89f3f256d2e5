// Shared memory for JavaScript. src/core/buffer/shared.ts and src/transport/shm/shm-link.ts declare each function's
// signature.
#include "addon/binding.h"

#if defined(__linux__)
#include <unistd.h>

#include <algorithm>
#include <string>

#include "addon/js_memory.h"
#include "addon/spinner.h"
#include "shm/channel.h"
#include "shm/notes.h"

namespace tensorwire::addon {
namespace {

class Link;
// Shared by a Link, its Spinner and its JavaScript handle.
struct Slot {
  Link* link;  // Null once closed.
  bool keeps_unclaimed = false;
  shm::LentSegments unclaimed{};
};
using LinkSlot = std::shared_ptr<Slot>;

// Owns a socket and its channel, and tells JavaScript when that is ready, as a Watcher does for a descriptor.
class Link final : public LoopHandle {
 public:
  // Takes `fd`, even if it throws.
  static LinkSlot open(Napi::Env env, int fd, bool connects, Napi::Function callback) {
    std::unique_ptr<Link> self;
    try {
      self.reset(new Link(env, fd, connects, callback));
      if (uv_poll_init(self->environment().loop(), &self->poll_, fd) != 0) throw std::bad_alloc();
    } catch (...) {
      ::close(fd);
      throw;
    }
    self->adopt(&self->poll_);
    self->spinner_ = new Spinner(env, [slot = self->slot_] {
      if (slot->link != nullptr) slot->link->spin();
      // A second exchange in the same turn spares half the turns. More measured no faster.
      if (slot->link != nullptr && slot->link->answer_due_ && slot->link->spinner_->may_hold())
        slot->link->spin();
    });
    uv_poll_start(&self->poll_, UV_READABLE, [](uv_poll_t* poll, int, int) { from<Link>(poll).on_notes(); });
    return self.release()->slot_;
  }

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

  void watch(int events) {
    events_ = events;
    rouse();
  }

  void rouse() {
    if (asleep_ && channel_) channel_->stop_sleeping();
    asleep_ = false;
    spinner_->renew();
  }

  void keep_both_alive(bool wanted) {
    keep_alive(wanted);
    spinner_->keep_alive(wanted);
  }

  template <typename Bytes>
  ssize_t write(Bytes&& bytes) {
    rouse();
    answer_due_ = true;
    return use([&](shm::Channel& channel) { return channel.write(std::forward<Bytes>(bytes)); });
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
    guarded([&] { result = (*channel_.*query)(); });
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
    if (slot_->link == nullptr) return;
    slot_->link = nullptr;
    if (slot_->keeps_unclaimed) guarded([&] { slot_->unclaimed = channel_->take_unclaimed(); });
    spinner_->close();
    LoopHandle::close();
    channel_.reset();
    ::close(fd_);
  }

 private:
  Link(Napi::Env env, int fd, bool connects, Napi::Function callback)
      : LoopHandle(Environment::of(env)),
        fd_(fd),
        channel_(std::make_unique<shm::Channel>(fd, connects)),
        callback_(Napi::Persistent(callback)) {}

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

  void on_notes() {
    guarded([&] {
      channel_->take_notes();
      if (channel_->peer_gone()) uv_poll_stop(&poll_);
    });
    rouse();
    spin();
  }

  uv_poll_t poll_{};
  int fd_;
  std::unique_ptr<shm::Channel> channel_;
  std::string failure_;
  Napi::FunctionReference callback_;
  LinkSlot slot_ = std::make_shared<Slot>(Slot{this});
  Spinner* spinner_ = nullptr;
  int events_ = 0;
  bool asleep_ = false;
  // There has been a write since the last turn of the loop.
  bool answer_due_ = false;
  bool reads_early_ = false;
};

Link* link_arg(Args args) { return handle_arg<LinkSlot>(args[0])->link; }

Link& open_link(Args args) {
  if (Link* link = link_arg(args)) return *link;
  throw Environment::of(args.Env())->error("CONNECTION", "the shared-memory link is closed");
}

Napi::Value buffer_over(Args args, shm::Piece piece) {
  return piece.memory ? expose(args.Env(), piece.bytes, std::move(piece.memory)) : args.Env().Undefined();
}

Napi::Value allocate(Args args) {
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

Napi::Value open(Args args) {
  LinkSlot slot = Link::open(args.Env(), int_arg(args[0]), args[1].ToBoolean(), args[3].As<Napi::Function>());
  if (!args[2].ToBoolean()) slot->link->use([](shm::Channel& channel) { channel.copy_everything(); });
  return Napi::External<LinkSlot>::New(args.Env(), new LinkSlot(std::move(slot)),
                                       [](Napi::Env, LinkSlot* dropped) { delete dropped; });
}

Napi::Value read(Args args) {
  const std::span<uint8_t> first = bytes_of(args.Env(), args[1]);
  const std::span<uint8_t> second = first_bytes_of(args.Env(), args[3], size_arg(args[4]));
  return number(args, open_link(args).read(first.subspan(std::min(first.size(), size_arg(args[2]))), second));
}

Napi::Value write(Args args) { return number(args, open_link(args).write(handle_arg<IOBuf>(args[1]))); }

Napi::Value write_bytes(Args args) {
  return number(args, open_link(args).write(first_bytes_of(args.Env(), args[1], size_arg(args[2]))));
}

template <size_t (shm::Channel::*Query)() const>
Napi::Value count(Args args) {
  Link* link = link_arg(args);
  return number(args, link != nullptr ? link->count(Query) : 0);
}

Napi::Value take_next(Args args) {
  return buffer_over(args,
                     open_link(args).use([](shm::Channel& channel) { return channel.take_next_piece(); }));
}

Napi::Value lend(Args args) {
  const std::span<const BlockRef> refs = handle_arg<IOBuf>(args[1]).refs();
  const std::shared_ptr<shm::Segment> segment = refs.size() == 1 ? shm::whole_segment(refs.front()) : nullptr;
  return number(
      args, open_link(args).use([&](shm::Channel& channel) { return segment ? channel.lend(*segment) : 0; }));
}

Napi::Value claim(Args args) {
  const size_t id = size_arg(args[1]);
  Slot& slot = *handle_arg<LinkSlot>(args[0]);
  const auto segment = slot.link != nullptr
                           ? slot.link->use([&](shm::Channel& channel) { return channel.claim(id); })
                           : std::move(slot.unclaimed[id]);
  if (!segment || segment->bytes().size() != size_arg(args[2])) return args.Env().Undefined();
  return buffer_over(args, {segment->bytes(), segment});
}

Napi::Value keep_unclaimed(Args args) {
  Slot& slot = *handle_arg<LinkSlot>(args[0]);
  slot.keeps_unclaimed = args[1].ToBoolean();
  if (!slot.keeps_unclaimed) slot.unclaimed.clear();
  return args.Env().Undefined();
}

Napi::Value watch(Args args) {
  if (Link* link = link_arg(args)) link->watch(int_arg(args[1]));
  return args.Env().Undefined();
}

Napi::Value keep_alive(Args args) {
  if (Link* link = link_arg(args)) link->keep_both_alive(args[1].ToBoolean());
  return args.Env().Undefined();
}

Napi::Value close_link(Args args) {
  if (Link* link = link_arg(args)) link->close();
  return args.Env().Undefined();
}

}  // namespace

void define_shm(Napi::Object exports) {
  define<allocate>(exports, "shmAllocate");
  define<mapped_bytes>(exports, "shmMappedBytes");
  define<identify>(exports, "shmIdentify");
  define<open>(exports, "shmOpen");
  define<read>(exports, "shmRead");
  define<write>(exports, "shmWrite");
  define<write_bytes>(exports, "shmWriteBytes");
  define<count<&shm::Channel::next_piece_size>>(exports, "shmNextSize");
  define<count<&shm::Channel::pending_bytes>>(exports, "shmPendingBytes");
  define<count<&shm::Channel::unread_bytes>>(exports, "shmUnreadBytes");
  define<take_next>(exports, "shmTakeNext");
  define<lend>(exports, "shmLend");
  define<claim>(exports, "shmClaim");
  define<keep_unclaimed>(exports, "shmKeepUnclaimed");
  define<watch>(exports, "shmWatch");
  define<keep_alive>(exports, "shmKeepAlive");
  define<close_link>(exports, "shmClose");
}

}  // namespace tensorwire::addon
#else
void tensorwire::addon::define_shm(Napi::Object /*exports*/) {}
#endif
