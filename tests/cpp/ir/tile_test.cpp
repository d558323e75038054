#include <gtest/gtest.h>

#include "ir/tile/builder.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "support/error.h"

namespace piton::tile {
namespace {

constexpr const char* kEveryForm =
    R"(func "k \22quoted\22"(%0 "x" ptr: i64, %1 "n": i32) @"k.py":1 {
  %2 = const{0} : i32 @2
  %3 = const{-1.5} : f16 @2
  %4 = broadcast %3 : f16[3x5] @"other.py":7
  %5 = for %2, %1, %1, %4 : f16[3x5] @3 (%6, %7) {
    %8 = math{add} %7, %3 : f16[3x5] @4
    yield %8
  }
  %9 = move %5 : f16[3x5] in workspace @5
  loop : @6 () {
    %10 = load{volatile} %0, _, _ : i1 @6
    while %10
  }
}
)";

std::string parse_error(const std::string& body) {
  try {
    parse(R"(func "k"(%n "n": i32, %c "c": i1) @"k.py":1 {)" + body + "}");
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(IrText, ReadsBackWhatItPrints) { EXPECT_EQ(print(parse(kEveryForm)), kEveryForm); }

TEST(IrText, RejectsEveryTruncation) {
  const std::string text = kEveryForm;
  for (size_t length = 0; length + 2 < text.size(); ++length)
    EXPECT_THROW(parse(text.substr(0, length)), Error);
}

TEST(IrText, NamesTheLineOfASyntaxError) {
  EXPECT_EQ(parse_error("\n\n%a = shuffle %n : i32"), "tile IR, line 3: unknown op 'shuffle'");
}

TEST(Verifier, NamesTheOpAndItsLine) {
  EXPECT_EQ(parse_error("%a = math{exp} %n : i32 @9"),
            "tile IR, line 1: invalid tile IR: math exp does not take i32");
  EXPECT_EQ(parse_error("%a = math{add} %n, %c : i32 @4"),
            "tile IR, line 1: invalid tile IR: math mixes element types");
  EXPECT_EQ(parse_error("%a = iota : i32[6] %b = reshape %a : i32[2x4] @5"),
            "tile IR, line 1: invalid tile IR: reshape has a shape that does not fit its source");
  EXPECT_EQ(parse_error("if %c : () { %a = const{1} : i32 } () {} %b = math{add} %a, %a : i32 @6"),
            "tile IR, line 1: invalid tile IR: math uses a value outside its block");
  EXPECT_EQ(parse_error("%r = if %c : i32 @7 () { yield %n } () { yield %c }"),
            "tile IR, line 1: invalid tile IR: if mixes types in a result");
}

TEST(Verifier, RefusesAttributesThatTheOpDoesNotTake) {
  const std::string tile = "%t = iota : i32[8] ";
  const std::pair<std::string, std::string> cases[] = {
      {"%v = load{7, -3} %n, _, _ : i32", "load has no attribute '7'"},
      {"%v = load{reverse} %n, _, _ : i32", "load has no attribute 'reverse'"},
      {"%v = scan{add, 0, 99} %t : i32[8]", "scan has no attribute '0'"},
      {"%v = scan{add} %t : i32[8]", "scan needs the attribute 'axis'"},
      {"%v = scan{add, axis=0, axis=0} %t : i32[8]", "scan has 'axis' twice"},
      {"%v = scan{add, axis=99} %t : i32[8]", "scan has no such axis"},
      {"set_flag{9, -1, 0} :", "set_flag has no attribute '9'"},
      {"set_flag{from=9, id=0, pipe=mte3} :", "'9' is not one of vector, cube"},
      {"set_flag{from=cube, id=-1, pipe=fixpipe} :", "set_flag needs an id from 0 to 15"},
      {"%v = const{300} : i8", "'300' is not a number of type i8"},
  };
  for (const auto& [op, complaint] : cases)
    EXPECT_PRED_FORMAT2(testing::IsSubstring, complaint, parse_error(tile + op));
}

TEST(Verifier, RefusesAnAttributeThatAPassSetsByMistake) {
  Builder b("k", {});
  b.emit(Opcode::Iota, {}, {DType::I32, {8}}, {.reverse = true});
  EXPECT_THROW(verify(b.finish()), Error);
}

TEST(Builder, FoldsWithWrapAroundAndSharesEqualOps) {
  Builder b("k", {});
  const Value n = b.add_param({"n"}, DType::I32);
  EXPECT_EQ(b.function().constant(b.mul(b.i32(2), b.i32(1 << 30))), INT32_MIN);
  EXPECT_EQ(b.add(b.mul(n, b.i32(1)), b.i32(0)), n);
  EXPECT_EQ(b.mul(n, n), b.mul(n, n));
}

TEST(Builder, ComputesBeforeItBroadcasts) {
  Builder b("k", {});
  const Value column = b.broadcast(b.iota(4, 0, 2), {4, 8});
  const Value sum = b.add(column, b.broadcast(b.i32(3), {4, 8}));
  EXPECT_EQ(b.type(sum).shape, (Shape{4, 8}));
  EXPECT_EQ(b.type(b.function().unbroadcast(sum)).shape, (Shape{4, 1}));
}

TEST(Builder, MovesOnlyInvariantOpsOutOfALoop) {
  Builder b("k", {});
  const Value n = b.add_param({"n"}, DType::I32);
  b.counted_loop(n, n, n, {n},
                 [&](Value counter, const Values&) { return Values{b.add(b.mul(n, n), counter)}; });
  const Function function = b.finish();
  ASSERT_EQ(function.body.ops.size(), 2U);
  EXPECT_TRUE(function.body.ops[0]->is(MathOp::Mul));
  EXPECT_EQ(function.body.ops[1]->regions[0].ops.size(), 1U);
}

}  // namespace
}  // namespace piton::tile
