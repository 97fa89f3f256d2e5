#include "cuda/copies.h"

#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tensorwire::cuda {
namespace {

constexpr size_t kMaxHostGap = size_t{64} << 10;
constexpr size_t kMaxRunRefs = 4096;

void check_fits(const DeviceRange& range, size_t size) {
  if (range.offset > range.memory->size() || size > range.memory->size() - range.offset)
    throw std::out_of_range("a copy runs past the end of device memory");
}

const DeviceBlock* device_block(const BlockRef& ref) {
  return dynamic_cast<const DeviceBlock*>(ref.block.get());
}

}  // namespace

Gpu::Work zeroing(const std::shared_ptr<Memory>& memory) {
  return [memory](CUstream stream) {
    const CUdeviceptr start = memory->acquire(memory->gpu());
    if (memory->size() > 0) TENSORWIRE_CUDA(cuMemsetD8Async, start, 0, memory->size(), stream);
  };
}

Gpu::Work uploading(const HostRange& from, const DeviceRange& to) {
  check_fits(to, from.bytes.size());
  return [from, to](CUstream stream) {
    const CUdeviceptr start = to.memory->acquire(to.memory->gpu()) + to.offset;
    if (!from.bytes.empty())
      TENSORWIRE_CUDA(cuMemcpyHtoDAsync, start, from.bytes.data(), from.bytes.size(), stream);
  };
}

Gpu::Work copying(const DeviceRange& from, const DeviceRange& to, size_t size) {
  check_fits(from, size);
  check_fits(to, size);
  return [from, to, size](CUstream stream) {
    Gpu& gpu = to.memory->gpu();
    const CUdeviceptr source = from.memory->acquire(gpu) + from.offset;
    const CUdeviceptr target = to.memory->acquire(gpu) + to.offset;
    if (size == 0 || source == target) return;
    if (source < target + size && target < source + size)
      throw DriverError(kInvalidValue, "the source and the target of a copy overlap");
    if (&from.memory->gpu() == &gpu) {
      TENSORWIRE_CUDA(cuMemcpyDtoDAsync, target, source, size, stream);
    } else {
      TENSORWIRE_CUDA(cuMemcpyPeerAsync, target, gpu.context(), source, from.memory->gpu().context(), size,
                      stream);
    }
  };
}

DeviceRun device_run(const IOBuf& source, size_t position, size_t most) {
  IOBuf window;
  window.append_shared(source, position, most);
  DeviceRun run;
  size_t seen = 0;
  for (const BlockRef& ref : window.refs().first(std::min(window.refs().size(), kMaxRunRefs))) {
    const DeviceBlock* block = device_block(ref);
    seen += ref.length;
    if (block == nullptr) {
      if (run.gpu == nullptr || seen - run.size > kMaxHostGap || ref.block->locate() == nullptr) break;
      continue;
    }
    if (run.gpu != nullptr && run.gpu != &block->memory()->gpu()) break;
    run = {&block->memory()->gpu(), seen};
  }
  return run;
}

Gpu::Work downloading(const IOBuf& source, size_t position, const HostRange& to) {
  struct Part {
    DeviceRange from;
    std::span<uint8_t> to;
  };
  IOBuf window;
  window.append_shared(source, position, to.bytes.size());
  std::vector<Part> parts;
  size_t done = 0;
  for (const BlockRef& ref : window.refs()) {
    const std::span<uint8_t> target = to.bytes.subspan(done, ref.length);
    if (const DeviceBlock* block = device_block(ref)) {
      parts.push_back({{block->memory(), ref.offset}, target});
      check_fits(parts.back().from, ref.length);
    } else {
      std::memcpy(target.data(), ref.data(), ref.length);
    }
    done += ref.length;
  }
  return [parts = std::move(parts), holder = to.holder](CUstream stream) {
    for (const auto& [from, target] : parts) {
      const CUdeviceptr start = from.memory->acquire(from.memory->gpu()) + from.offset;
      TENSORWIRE_CUDA(cuMemcpyDtoHAsync, target.data(), start, target.size(), stream);
    }
  };
}

}  // namespace tensorwire::cuda
