// Small helpers for building messages and dumps.
#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace piton {

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << show(item);
    before = separator;
  }
  return out.str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return item; });
}

}  // namespace piton
