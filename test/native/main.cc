#include "check.h"

int main(int argc, char** argv) {
  if (argc < 2) {
    for (const auto& entry : check::cases()) std::puts(entry.first.c_str());
    return 0;
  }
  const auto found = check::cases().find(argv[1]);
  CHECK(found != check::cases().end());
  found->second();
  CHECK(tensorwire::Block::live_count() == 0 && tensorwire::PoolBlock::live_bytes() == 0);
}
