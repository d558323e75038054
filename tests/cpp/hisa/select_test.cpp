#include <gtest/gtest.h>

#include "hisa/select.h"

namespace piton::hisa {
namespace {

// Token t scores t, except that in block 5 it scores 1000 + t. So block 5 is kept, along with the
// first and the last block, which always are.
TEST(Hisa, SelectsTheSameOnAnyThreads) {
  constexpr int64_t kDepth = 16;
  constexpr int64_t kBlock = 64;
  constexpr int64_t kTokens = 10 * kBlock;
  constexpr int64_t kQueries = 67;  // four threads divide 64 among them, and share the other three
  std::vector<float> keys(kTokens * kDepth);
  for (int64_t t = 0; t < kTokens; ++t)
    keys[t * kDepth] = static_cast<float>(t / kBlock == 5 ? 1000 + t : t);
  const std::vector<float> ones(kQueries * kDepth, 1);
  std::vector<float> means(kTokens / kBlock * kDepth);
  const Request request{.queries = reinterpret_cast<const std::byte*>(ones.data()),
                        .count = kQueries,
                        .heads = 1,
                        .weights = ones.data(),
                        .keys = {.data = reinterpret_cast<const std::byte*>(keys.data()),
                                 .depth = kDepth,
                                 .max_length = kTokens},
                        .blocks = {kBlock},
                        .top_m = 3,
                        .top_k = kBlock + 2,
                        .means = means.data(),
                        .sorted = true};
  std::vector<int32_t> expected;
  for (int64_t q = 0; q < kQueries; ++q) {
    for (int32_t t = 6 * kBlock; t > 5 * kBlock; --t) expected.push_back(t - 1);
    expected.insert(expected.end(), {kTokens - 1, kTokens - 2});
  }
  for (const int threads : {1, 4}) {
    pool(request.keys, request.blocks, means.data(), kTokens, threads);
    std::vector<int32_t> selected(expected.size());
    select(request, selected.data(), threads);
    EXPECT_EQ(selected, expected);
  }
}

}  // namespace
}  // namespace piton::hisa
