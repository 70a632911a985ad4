#include "analysis/analysis.h"

#include <gtest/gtest.h>

#include "graft/io.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "recognition/elements.h"

namespace graft {
namespace {

// A model whose last node produces `y`.
class Analyzed {
 public:
  Analyzed(const std::string& inputs, const std::string& body)
      : model_(
            parse_model_text(text(R"(<ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>
                                        main ({}) => (float[] unused) {{ unused = Constant<value_float = 0.0>() {} }})",
                                  inputs, body))),
        analysis(*model_) {}

  const Value* value(const std::string& name) const {
    for (const Value* candidate : values_of(model_->graph()))
      if (candidate->name == name) return candidate;
    return nullptr;
  }
  std::string type() { return to_string(analysis.type(value("y"))); }
  std::string contents() { return to_string(analysis.facts(value("y")).contents.value()); }

 private:
  std::unique_ptr<Model> model_;

 public:
  Analysis analysis;
};

std::string ints(const std::string& name, const std::string& list) {
  return text(" {} = Constant<value_ints = {}>() ", name, list);
}

TEST(Analysis, PastAndNewMakeTheTotal) {
  EXPECT_EQ(Analyzed("float[B,P,8] past, float[B,S,8] x", "y = Concat<axis = 1>(past, x)").type(),
            "float[B,P + S,8]");
}

TEST(Analysis, FlattenedSizesAreRestored) {
  const std::string flat = ints("rows", "[-1, 8]") + "flat = Reshape(x, rows)";
  EXPECT_EQ(Analyzed("float[B,S,8] x", flat + "y = Relu(flat)").type(), "float[B*S,8]");
  EXPECT_EQ(
      Analyzed(
          "float[B,S,8] x",
          flat + ints("rest", "[-1, 2, 4]") +
              "b = Shape<end = 1>(x) sizes = Concat<axis = 0>(b, rest) y = Reshape(flat, sizes)")
          .type(),
      "float[B,S,2,4]");
}

TEST(Analysis, FollowsTheContentsOfShapes) {
  Analyzed model("float[B,S,8] x",
                 ints("order", "[1, 0, 2]") + ints("factors", "[2, 1, -1]") + ints("two", "[2]") +
                     "s = Shape(x) g = Gather(s, order) m = Mul(g, factors) y = Add(m, two)");
  EXPECT_EQ(model.contents(), "[2*S + 2,B + 2,-6]");
}

TEST(Analysis, ASliceMayBeCutShort) {
  EXPECT_EQ(Analyzed("float[512,8] table, float[S] x",
                     ints("zero", "[0]") + "s = Shape(x) y = Slice(table, zero, s)")
                .type(),
            "float[min(S, 512),8]");
  EXPECT_EQ(Analyzed("float[7] x", ints("a", "[-2]") + ints("b", "[-100]") + ints("axis", "[0]") +
                                       ints("step", "[-2]") + "y = Slice(x, a, b, axis, step)")
                .type(),
            "float[3]");
}

TEST(Analysis, DeclaredSumsAreReadOnlyOverInputSizes) {
  EXPECT_EQ(Analyzed(R"(float[P] a, float[S] b, float["S + P"] x)", "y = Neg(x)").type(),
            "float[P + S]");
  Analyzed misleading(R"(float[P] a, float["P + 1"] x)", "p = Shape(a) t = Shape(x) y = Sub(t, p)");
  EXPECT_EQ(misleading.analysis.constant(misleading.value("y")), nullptr);
}

TEST(Analysis, OnnxInferenceKeepsOurExpressions) {
  EXPECT_EQ(Analyzed("float[P,4] a, float[S,4] b, float[4,6] w",
                     "x = Concat<axis = 0>(a, b) y = Gemm(x, w)")
                .type(),
            "float[P + S,6]");
}

TEST(Analysis, KnowsRuntimeOperators) {
  EXPECT_EQ(
      Analyzed(
          "float16[B,S,64] qkv, int32[B] last, int32 total",
          R"(y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(qkv, "", "", "", "", last, total))")
          .type(),
      "float16[B,S,32]");
}

TEST(Analysis, SaysWhereKnowledgeRanOut) {
  Analyzed model("float[4] x", "[mix] m = com.microsoft.Mix(x) y = Relu(m)");
  EXPECT_EQ(model.analysis.explain_unknown(model.value("y")),
            R"(the shape is unknown after com.microsoft.Mix "mix")");
}

TEST(Analysis, EvaluatesByOnnxRules) {
  const std::string operands = ints("a", "[-7, 7, 9007199254740993]") + ints("b", "[2, -2, 1]");
  EXPECT_EQ(Analyzed("float x", operands + "y = Div(a, b)").contents(), "[-3,-3,9007199254740993]");
  EXPECT_EQ(Analyzed("float x", operands + "y = Mod(a, b)").contents(), "[1,-1,0]");
  Analyzed undefined("float x", operands + ints("zero", "[0]") + "y = Div(a, zero)");
  EXPECT_EQ(undefined.analysis.constant(undefined.value("y")), nullptr);
}

TEST(Analysis, AnOverridableInitializerIsNoConstant) {
  Analyzed model("float gain = {2.0}", "y = Neg(gain)");
  EXPECT_EQ(model.analysis.constant(model.value("y")), nullptr);
}

TEST(Elements, RepeatedHeadsLeadBackToTheirGroup) {
  Analyzed model("float[B,2,T,8] x", ints("axis", "[2]") + ints("times", "[3, 1, 1]") +
                                         ints("sizes", "[0, 6, -1, 8]") +
                                         "u = Unsqueeze(x, axis) e = Expand(u, times) r = "
                                         "Reshape(e, sizes) y = Transpose<perm = [0,1,3,2]>(r)");
  const Element origin =
      trail(model.analysis, {model.value("y"), free_index(*model.analysis.shape(model.value("y")))})
          .back();
  EXPECT_EQ(origin.value, model.value("x"));
  EXPECT_EQ(to_string(origin.index), "[i0,floordiv(i1, 3),i3,i2]");
}

}  // namespace
}  // namespace graft
