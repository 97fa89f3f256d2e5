#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "addon/environment.h"

namespace tensorwire::addon {

// Keeps the event loop from sleeping for a moment after an event, since the next is often sooner than a
// wake-up would be. The loop keeps turning, so other work goes on meanwhile.
class Spinner final : public LoopHandle {
 public:
  // While it spins, `on_turn` runs at every turn of the loop, and is to call `renew` or `wait`.
  Spinner(Napi::Env env, std::function<void()> on_turn)
      : LoopHandle(Environment::of(env)), on_turn_(std::move(on_turn)) {
    uv_idle_init(environment().loop(), &idle_);
    adopt(&idle_);
  }

  // There has been an event: starts spinning, or gives the spin its whole time again.
  void renew() {
    if (deadline_ != 0) {
      misses_ = 0;
      const uint64_t overtime = looked_ - std::min(looked_, deadline_ - savings_);
      savings_ = std::min(savings_ - overtime + kEarnedNanoseconds, kMaxSavingsNanoseconds);
    }
    deadline_ = 0;
    if (spinning_ || uv_is_closing(handle()) != 0) return;
    set_spinning(true);
    uv_idle_start(&idle_, [](uv_idle_t* idle) { from<Spinner>(idle).on_turn_(); });
  }

  // There has been none. False, and the spin is over, once it is time to sleep.
  bool wait() {
    return wait([] { return true; });
  }

  // The same, for an event that can be seen with no system call. Unless other links are busy too, this holds
  // the loop until `arrived()` or for one stretch, since a turn takes longer than a small message does.
  template <typename Look>
  bool wait(const Look& arrived) {
    uint64_t now = looked_ = uv_hrtime();
    if (deadline_ == 0 && rests_ == 0) {
      deadline_ = now + environment().spin_nanoseconds + savings_;
      begin_stretch(now);
    }
    if (now >= deadline_) {
      stop();
      return false;
    }
    for (; now < stretch_end_; now = uv_hrtime()) {
      for (int look = 0; look < kLooksPerClockRead; ++look) {
        if (environment().spinning > 1 || arrived()) return true;
        relax();
      }
    }
    // The peer may be waiting for this very core.
    sched_yield();
    const uint64_t resumed = uv_hrtime();
    crowded_ = resumed - now > kLoneYieldNanoseconds;
    begin_stretch(resumed);
    return true;
  }

  void close() override {
    set_spinning(false);
    LoopHandle::close();
  }

 private:
  static constexpr unsigned kMaxMisses = 8;
  // Each spin that sees its event earns some time beyond the usual for a later one. A busy link thus outlasts
  // its peer's garbage collections, after which the two would otherwise take turns to wake each other.
  static constexpr uint64_t kEarnedNanoseconds = 5'000;
  static constexpr uint64_t kMaxSavingsNanoseconds = 1'000'000;
  // How long the core is kept between two offers to give it up.
  static constexpr uint64_t kStretchNanoseconds = 10'000;
  static constexpr int kLooksPerClockRead = 8;
  // An offer that takes longer than this was taken.
  static constexpr uint64_t kLoneYieldNanoseconds = 2'500;

  // Leaves the core's units to its other hardware thread.
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }

  void begin_stretch(uint64_t now) { stretch_end_ = crowded_ ? now : now + kStretchNanoseconds; }

  void set_spinning(bool wanted) {
    if (std::exchange(spinning_, wanted) != wanted) environment().spinning += wanted ? 1 : -1;
  }

  void stop() {
    // A peer that is far or slow is spun for ever more rarely.
    rests_ = deadline_ == 0 ? rests_ - 1 : (1U << (misses_ = std::min(misses_ + 1, kMaxMisses))) / 4;
    deadline_ = savings_ = 0;
    set_spinning(false);
    uv_idle_stop(&idle_);
  }

  uv_idle_t idle_{};
  std::function<void()> on_turn_;
  bool spinning_ = false;
  uint64_t deadline_ = 0;
  uint64_t savings_ = 0;
  // When the last `wait` began, which is before the deadline.
  uint64_t looked_ = 0;
  uint64_t stretch_end_ = 0;
  // Another thread wanted this core when it was last offered, so it is offered at every turn.
  bool crowded_ = false;
  // Spins in a row that saw nothing, and how many chances to spin are now passed over.
  unsigned misses_ = 0;
  unsigned rests_ = 0;
};

}  // namespace tensorwire::addon
