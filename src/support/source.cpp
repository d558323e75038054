#include "support/source.h"

#include <mutex>
#include <set>
#include <string>

namespace piton {

Loc Loc::at(std::string_view file, int line) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> files;
  const std::scoped_lock lock(mutex);
  auto found = files.find(file);
  if (found == files.end()) found = files.emplace(file).first;
  return {*found, line};
}

}  // namespace piton
