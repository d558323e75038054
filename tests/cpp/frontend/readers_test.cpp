// These tests replay the fuzzer's seeds and findings. tests/fuzz/README.md describes the files.
#include <gtest/gtest.h>

#include "frontend/triton/import.h"
#include "inputs.h"
#include "support/error.h"
#include "targets.h"

namespace piton::fuzz {
namespace {

std::string outcome_of(const Target& target, std::string_view text) {
  try {
    target.take(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

class Reader : public testing::TestWithParam<size_t> {
 protected:
  const Target& target = kTargets[GetParam()];
};

TEST_P(Reader, TakesItsSeeds) {
  int seeds = 0;
  for (const auto& seed : std::filesystem::directory_iterator(path_of("seeds") / target.name)) {
    EXPECT_EQ(outcome_of(target, contents_of(seed)), "accepted") << seed;
    ++seeds;
  }
  EXPECT_GT(seeds, 0);
}

TEST_P(Reader, HandlesInputsThatOnceBrokeIt) {
  constexpr std::string_view kHeading = "//== ";
  const std::string all = contents_of(path_of("findings") / target.name);
  ASSERT_TRUE(all.starts_with(kHeading));
  for (size_t at = 0, next = 0; at < all.size(); at = next) {
    next = std::min(all.find(kHeading, at + 1), all.size());
    const std::string text = all.substr(at, next - at);
    const std::string expected = text.substr(kHeading.size(), text.find('\n') - kHeading.size());
    EXPECT_PRED_FORMAT2(testing::IsSubstring, expected, outcome_of(target, text)) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Reader, testing::Range<size_t>(0, kTargets.size()),
                         [](const auto& each) { return std::string(kTargets[each.param].name); });

TEST(TritonReader, RefusesEveryTruncation) {
  const std::string text = contents_of(path_of("seeds/triton/careless.mlir"));
  for (size_t length = 0; length < text.rfind("->"); length += 37)
    EXPECT_THROW(triton::import_kernel(text.substr(0, length), {}), Error) << length;
}

}  // namespace
}  // namespace piton::fuzz
