#include "runtime/l2_contents.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace piton::runtime {
namespace {

// The ages of lines are rounded to this many classes of equal size, which keeps the runs few.
constexpr int64_t kAgeClasses = 16;

struct AgeClass {
  std::array<int64_t, 2> other_lines{};  // the clean and the dirty lines outside the storages
  L2Contents runs;
};

}  // namespace

L2Contents describe(const simulate::L2Cache& l2, std::span<const execute::Storage> storages) {
  const int64_t line_bytes = l2.line_bytes();
  std::array<AgeClass, kAgeClasses> classes;  // the newest first
  std::vector<AgeClass*> class_of_age;
  int64_t newer_lines = 0;
  for (const auto& [lines, dirty] : l2.epochs_newest_first()) {
    AgeClass& group = classes[std::min(newer_lines * kAgeClasses / l2.lines(), kAgeClasses - 1)];
    group.other_lines[0] += lines - dirty;
    group.other_lines[1] += dirty;
    class_of_age.push_back(&group);
    newer_lines += lines;
  }
  for (int index = 0; index < std::ssize(storages); ++index) {
    for (int64_t offset = 0; offset < storages[index].bytes; offset += line_bytes) {
      const auto line = l2.find(storages[index].device + offset);
      if (!line) continue;
      auto& [other_lines, runs] = *class_of_age[line->age];
      --other_lines[line->is_dirty ? 1 : 0];
      if (!runs.empty()) {
        auto& [storage, start, bytes, is_dirty] = runs.back();
        if (storage == index && start + bytes == offset && is_dirty == line->is_dirty) {
          bytes += line_bytes;
          continue;
        }
      }
      runs.emplace_back(index, offset, line_bytes, line->is_dirty);
    }
  }
  L2Contents contents;
  for (auto group = classes.rbegin(); group != classes.rend(); ++group) {
    for (const bool is_dirty : {false, true}) {
      if (const int64_t lines = group->other_lines[is_dirty ? 1 : 0]; lines > 0)
        contents.emplace_back(kOtherData, 0, lines * line_bytes, is_dirty);
    }
    contents.insert(contents.end(), group->runs.begin(), group->runs.end());
  }
  if (l2.write_backs() > 0)
    contents.emplace_back(kEvictedData, 0, l2.write_backs() * line_bytes, true);
  return contents;
}

void restore(simulate::L2Cache& l2, std::span<const execute::Storage> storages,
             const L2Contents& contents) {
  l2.clear();
  int64_t write_backs = 0;
  for (const auto& [index, offset, bytes, is_dirty] : contents) {
    const bool is_inside =
        index >= 0 && index < std::ssize(storages) && offset >= 0 && offset < storages[index].bytes;
    if (bytes <= 0 || (!is_inside && index != kOtherData && index != kEvictedData))
      fail(Fault::Invalid, {}, "the contents of L2 name memory that the launch does not have");
    const int64_t lines = std::min(bytes / l2.line_bytes(), l2.lines());
    if (index == kEvictedData) {
      write_backs = lines;
    } else if (index == kOtherData) {
      l2.occupy(lines, is_dirty);
    } else {
      simulate::L2Cache::Traffic ignored;
      l2.touch(storages[index].device + offset, std::min(bytes, storages[index].bytes - offset),
               is_dirty, ignored);
    }
  }
  l2.set_write_backs(write_backs);
}

}  // namespace piton::runtime
