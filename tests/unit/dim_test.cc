#include <gtest/gtest.h>

#include "ir/symbolic.h"

namespace graft {
namespace {

Dim dim(std::string_view expression) { return parse_dim(expression).value(); }

TEST(Dim, SumsAndProductsAreCanonical) {
  EXPECT_EQ(dim("P + S"), dim("S + P"));
  EXPECT_EQ(dim("(P + S) * 2 - P"), dim("P + 2*S"));
  EXPECT_EQ(dim("P + S - P - S").value(), 0);
  EXPECT_EQ(to_string(dim("3 - B*S*2 + P")), "P - 2*B*S + 3");
}

TEST(Dim, EqualityHasThreeAnswers) {
  EXPECT_EQ(equal(dim("P + S"), dim("S + P")), Truth::yes);
  EXPECT_EQ(equal(dim("S + 1"), dim("S")), Truth::no);
  EXPECT_EQ(equal(dim("S"), -1), Truth::no);
  EXPECT_EQ(equal(dim("S"), dim("P")), Truth::unknown);
  EXPECT_EQ(equal(dim("S"), 4), Truth::unknown);
  EXPECT_EQ(equal(Dim::blank(), Dim::blank()), Truth::unknown);
  EXPECT_EQ(equal(fresh_dim("a"), fresh_dim("b")), Truth::unknown);
}

TEST(Dim, DividesExactlyOrNotAtAll) {
  EXPECT_EQ(exact_div(dim("B*S*64"), dim("B*16")), dim("4*S"));
  EXPECT_EQ(exact_div(dim("B*(P + S)*8"), dim("P + S")), dim("8*B"));
  EXPECT_FALSE(exact_div(dim("B*S + 1"), dim("S")));
  EXPECT_FALSE(exact_div(dim("S"), 2));
  EXPECT_FALSE(exact_div(0, 0));
  EXPECT_EQ(floor_div(-7, 2), -4);
}

TEST(Dim, IndicesAreBoundedByTheirExtent) {
  const Dim row = index_below("b", dim("B"));
  const Dim column = index_below("k", dim("P + S"));
  EXPECT_EQ(floor_div(row * dim("P + S") + column, dim("P + S")), row);
  EXPECT_TRUE(proved_within(index_below("q", dim("S")) + dim("P"), dim("P + S")));
  EXPECT_FALSE(proved_within(column, dim("S")));
  EXPECT_TRUE(proved_within(floor_div(index_below("h", 8), 4), 2));
}

TEST(Dim, DifferentSymbolsBroadcastToNeither) {
  const Dim both = broadcast(dim("A"), dim("B"));
  EXPECT_EQ(equal(both, dim("A")), Truth::unknown);
  EXPECT_EQ(broadcast(both, dim("A")), both);
  EXPECT_EQ(broadcast(dim("S"), min(dim("S"), 512)), dim("S"));
}

TEST(Dim, RefusesWhatIsNoExpression) {
  for (const char* text : {"", "a +", "(a", "a / 2", "a // b", "99999999999999999999", "a b"})
    EXPECT_FALSE(parse_dim(text)) << text;
}

}  // namespace
}  // namespace graft
