#include <gtest/gtest.h>

#include "simulate/l2_cache.h"

namespace piton::simulate {
namespace {

constexpr int64_t kLine = 512;
constexpr int64_t kLines = 1024;

int64_t misses(L2Cache& l2, int64_t first_line, int64_t lines, bool writes = false) {
  L2Cache::Traffic traffic;
  l2.touch(first_line * kLine, lines * kLine, writes, traffic);
  return traffic.missed;
}

TEST(L2Cache, HoldsWhatFits) {
  L2Cache l2(kLines * kLine, kLine);
  EXPECT_EQ(misses(l2, 0, kLines), kLines);
  EXPECT_EQ(misses(l2, 0, kLines), 0);
  l2.clear();
  EXPECT_EQ(misses(l2, 0, 10), 10);
}

// As measured on a chip, a loop over 1.5 times the capacity of L2 never hits.
TEST(L2Cache, NeverHitsInALoopThatExceedsIt) {
  L2Cache l2(kLines * kLine, kLine);
  for (int pass = 0; pass < 3; ++pass) EXPECT_EQ(misses(l2, 0, kLines * 3 / 2), kLines * 3 / 2);
}

TEST(L2Cache, KeepsWhatWasUsedLately) {
  L2Cache l2(kLines * kLine, kLine);
  misses(l2, 0, 16);
  for (int64_t stream = 1; stream < 20; ++stream) {
    misses(l2, stream * kLines, kLines / 2);
    EXPECT_EQ(misses(l2, 0, 16), 0);
  }
}

TEST(L2Cache, WritesBackEachDirtyLineOnce) {
  L2Cache l2(kLines * kLine, kLine);
  misses(l2, 0, 100, true);
  misses(l2, 50, 100, true);
  misses(l2, 0, 200);
  EXPECT_EQ(l2.take_write_backs(kLines), 0);
  misses(l2, kLines, 2 * kLines);
  EXPECT_EQ(l2.take_write_backs(kLines), 150);
}

TEST(L2Cache, AColumnIsItsRowsOneByOne) {
  L2Cache by_rows(1 << 20, 512);
  L2Cache by_columns(1 << 20, 512);
  L2Cache::Traffic expected;
  L2Cache::Traffic actual;
  for (int64_t n = 0; n < 500; ++n) {
    const int64_t address = n * n * 128 % (3 << 20);
    const int64_t pitch = 512 * (1 + n % 7);
    const int64_t rows = 1 + n * 37 % 300;
    for (int64_t row = 0; row < rows; ++row)
      by_rows.touch(address + row * pitch, 128, n % 3 == 0, expected);
    ASSERT_TRUE(by_columns.touch_column(address, 128, rows, pitch, n % 3 == 0, actual));
    ASSERT_EQ(actual.missed, expected.missed);
    ASSERT_EQ(by_columns.take_write_backs(INT64_MAX), by_rows.take_write_backs(INT64_MAX));
  }
  EXPECT_EQ(actual.lines, expected.lines);
  EXPECT_FALSE(by_columns.touch_column(448, 128, 2, 512, false, actual));
}

}  // namespace
}  // namespace piton::simulate
