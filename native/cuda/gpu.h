#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/pool.h"
#include "cuda/driver.h"

namespace tensorwire::cuda {

enum class Space { kDevice, kPinned };

// One GPU: its primary context, its pools, and a thread that does, in order, everything that can wait on it.
// Safe to use from any thread, and never destroyed.
class Gpu {
 public:
  // Queues work on the stream that it is given. What it captures is kept until that work has left the GPU.
  using Work = std::function<void(CUstream)>;
  // Runs on the GPU's thread, after the work's captures have been dropped.
  using Done = std::function<void(const std::optional<DriverError>&)>;

  // Makes the context current, and restores whichever was before.
  class Current {
   public:
    explicit Current(Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
  };

  static int count();
  static Gpu& at(int ordinal);
  // Those that have been used. This does not load the driver.
  static std::vector<Gpu*> in_use();

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  size_t total_memory() const { return total_memory_; }
  CUcontext context();
  Pool& pool(Space space) { return space == Space::kDevice ? *device_pool_ : *pinned_pool_; }

  void submit(Work work, Done done);
  // Has the GPU's thread run `release`, since freeing waits for all work on the device.
  void release_later(std::function<void()> release);
  // Whether waiting could free memory.
  bool may_free_memory();

  // Only inside a Work: frees all that is idle; and makes our stream wait for what `other` has now.
  void free_idle_memory();
  void wait_for(CUstream other);

 private:
  struct Job {
    Work work;
    Done done;
  };

  explicit Gpu(int ordinal);
  void wake();
  [[noreturn]] void serve();
  void run_releases();
  std::optional<DriverError> run(Work& work);
  std::optional<DriverError> drain();

  int ordinal_;
  CUdevice device_ = 0;
  std::string name_;
  size_t total_memory_ = 0;
  std::unique_ptr<Pool> device_pool_;
  std::unique_ptr<Pool> pinned_pool_;

  std::mutex context_mutex_;
  CUcontext context_ = nullptr;

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<Job> jobs_;
  std::vector<std::function<void()>> releases_;
  bool started_ = false;
  bool busy_ = false;

  // The thread's own.
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  std::optional<DriverError> broken_;
  Work leaked_work_;
};

}  // namespace tensorwire::cuda
