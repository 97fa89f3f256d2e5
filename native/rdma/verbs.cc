#include "rdma/verbs.h"

#include <dlfcn.h>

#include <cerrno>
#include <optional>
#include <system_error>

namespace tensorwire::rdma {
namespace {

template <typename Function>
void look_up(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr) throw Error(std::string("libibverbs lacks ") + symbol);
}

struct Library {
  Verbs functions;
  std::optional<std::string> failure;

  Library() {
    try {
      void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
      if (library == nullptr) throw Error(std::string("libibverbs cannot be loaded: ") + dlerror());
#define TENSORWIRE_LOOK_UP_VERB(Result, name, parameters) look_up(library, "ibv_" #name, functions.name);
      TENSORWIRE_VERBS_FUNCTIONS(TENSORWIRE_LOOK_UP_VERB)
      // Before Linux 5.12, starting a child process could otherwise part us from pages that the card uses.
      functions.fork_init();
    } catch (const Error& error) {
      failure = error.what();
    }
  }
};

}  // namespace

Error::Error(const std::string& action, int error_number)
    : std::runtime_error("cannot " + action + ": " + std::generic_category().message(error_number)) {}

const Verbs& verbs() {
  // Never destroyed, because threads may free registered memory during exit.
  static const auto* const library = new Library();
  if (library->failure) throw Error(*library->failure);
  return library->functions;
}

void check(const char* action, int result) {
  if (result != 0) throw Error(action, result > 0 ? result : errno);
}

}  // namespace tensorwire::rdma
