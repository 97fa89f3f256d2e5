#pragma once

#include <stdexcept>
#include <string>

#include "cuda/api.h"

namespace tensorwire::cuda {

class DriverError : public std::runtime_error {
 public:
  DriverError(CUresult result, const std::string& text) : std::runtime_error(text), result_(result) {}
  CUresult result() const { return result_; }

 private:
  CUresult result_;
};

// Loads and initialises libcuda.so.1 on first use. Throws, each time with the same reason, if that failed.
const Api& api();

// Throws unless `result` is success.
void check(const char* function, CUresult result);

#define TENSORWIRE_CUDA(function, ...) \
  ::tensorwire::cuda::check(#function, ::tensorwire::cuda::api().function(__VA_ARGS__))

}  // namespace tensorwire::cuda
