// Reads an environment variable for Python. Every launch does so, and `os.environ` is too slow.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string>

#include "bindings/bindings.h"

namespace piton::bindings {
namespace {

// Accepts the same spellings as Triton does for its own variables.
bool is_switched_on(const char* variable) {
  // Python changes the environment only while it holds the GIL, which this call holds.
  const char* found = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  std::string value = found != nullptr ? found : "";
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  return value == "1" || value == "true" || value == "on";
}

}  // namespace

void bind_environment(nb::module_& module) { module.def("is_switched_on", is_switched_on); }

}  // namespace piton::bindings
