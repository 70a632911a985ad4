// Surgeons that are wrong on purpose, and the regions that are cut around them.
#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <set>

#include "graft/apply.h"
#include "graft/observer.h"
#include "graft/surgeon.h"
#include "graft/verify.h"
#include "verify/region.h"

namespace graft {
namespace {

constexpr int64_t kWidth = 4;

// Each layer adds two projections of its input. All weights differ.
std::unique_ptr<Model> layered(int layers) {
  std::string weights, body;
  for (int layer = 0; layer < layers; ++layer) {
    for (const char* name : {"a", "b"}) {
      weights += text("{}float[4,4] {}{} = {{", weights.empty() ? "" : ", ", name, layer);
      for (int i = 0; i < kWidth * kWidth; ++i)
        weights += text("{}0.{}{:03}", i == 0 ? "" : ", ", (i * i + name[0] * i) % 7, layer);
      weights += "}";
    }
    body += text(
        "p{0} = MatMul(x{0}, a{0})  q{0} = MatMul(x{0}, b{0})  "
        "[join{0}] s{0} = Sub(p{0}, q{0})  x{1} = Tanh(s{0})\n",
        layer, layer + 1);
  }
  return parse_model_text(text(
      R"(<ir_version: 10, opset_import: ["" : 21]> g (float[B,4] x0) => (float[B,4] x{}) <{}> {{ {} }})",
      layers, weights, body));
}

// Packs the two projections into one, in the wrong order at the site of that name.
Surgeon packer(const std::string& wrong_site) {
  Pattern p;
  const Var x = p.value("x"), a = p.constant("a"), b = p.constant("b");
  p.root("Sub", {p.op("MatMul", {x, a}), p.op("MatMul", {x, b})});
  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    std::vector<Tensor> parts = {*m.constant(a), *m.constant(b)};
    if (m.root().name == wrong_site) std::swap(parts[0], parts[1]);
    const Value* both = edit.op("MatMul", {m[x], edit.constant(Tensor::concat(parts, 1))});
    const Node& halves = edit.node(
        "Split", {both}, {{"axis", int64_t{1}}, {"num_outputs", int64_t{2}}}, {true, true});
    return edit.replace(m.root().output(), edit.op("Sub", {halves.output(0), halves.output(1)}));
  };
  return {.name = "Pack", .rules = {{std::move(p), rewrite}}};
}

// Gives every layer the first layer's weight.
Surgeon first_weight_everywhere() {
  return {.name = "Reuse", .run = [](Rewriter& rewriter) {
            const Value* first = nullptr;
            for (const Node* node : rewriter.model().graph().nodes()) {
              if (!node->is("MatMul") || node->input(1)->name[0] != 'a') continue;
              if (!first) first = node->input(1);
              (void)rewriter.rewrite(*node, [&](Match&, Edit& edit) {
                return edit.replace(*node, edit.copy_of(*node, {node->input(0), first}));
              });
            }
          }};
}

Surgeon direct_change(const std::string& op) {
  return {.name = "Direct", .run = [=](Rewriter& rewriter) {
            rewriter.model().graph().nodes().back()->op_type = op;
            rewriter.changed();
          }};
}

// Folds the transposition of a large square weight, or else just drops it.
Surgeon folder(bool transposes) {
  Pattern p;
  const Var weight = p.constant("weight");
  p.root("Transpose", {weight});
  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Tensor& tensor = *m.constant(weight);
    return edit.replace(m.root().output(),
                        edit.constant(transposes ? tensor.transposed({1, 0}) : tensor));
  };
  return {.name = "Fold", .rules = {{std::move(p), rewrite}}};
}

std::unique_ptr<Model> with_large_transposition() {
  constexpr int64_t kSize = 600;
  auto model = parse_model_text(R"(<ir_version: 10, opset_import: ["" : 21]>
    g (float[B,600] x) => (float[B,600] y) <float w = {0}> { t = Transpose(w)  y = MatMul(x, t) })");
  std::vector<double> elements(kSize * kSize);
  std::iota(elements.begin(), elements.end(), 0);
  model->graph().set_initializer(model->graph().initializers()[0],
                                 Tensor::from_reals(DType::float32, {kSize, kSize}, elements));
  return model;
}

class KeyCollector final : public Observer {
 public:
  void before_surgery(const Model& /*model*/) override {}
  void before_rewrite(const StagedRewrite& rewrite) override {
    const Region region = cutter_.cut(rewrite);
    keys.insert(structural_key(region));
    most_nodes = std::max(most_nodes, region.before.nodes.size());
  }
  void after_surgery(const Model& /*model*/, ModelReport& /*report*/) override {}

  std::set<std::string> keys;
  size_t most_nodes = 0;

 private:
  RegionCutter cutter_;
};

class VerifiedApply : public testing::Test {
 protected:
  ApplyOptions options_for(Surgeon surgeon) {
    ApplyOptions options{.surgeons = {{surgeon.name}}};
    registry_ = {};
    registry_.add(std::move(surgeon));
    options.registry = &registry_;
    return options;
  }

  KeyCollector cut(Surgeon surgeon, int layers) {
    KeyCollector collector;
    ApplyOptions options = options_for(std::move(surgeon));
    options.observer = &collector;
    apply(*layered(layers), options);
    return collector;
  }

  // The message of the failure, whose reproduction is checked for and removed.
  std::string failure_of(Surgeon surgeon, const std::unique_ptr<Model>& model = layered(3)) {
    try {
      apply_verified(*model, options_for(std::move(surgeon)));
    } catch (const VerificationFailed& error) {
      const std::filesystem::path after = error.hint().substr(error.hint().rfind(' ') + 1);
      EXPECT_TRUE(std::filesystem::exists(after));
      if (after.parent_path().filename().string().starts_with("graft-difference-"))
        std::filesystem::remove_all(after.parent_path());
      return error.what();
    }
    return "passed";
  }

 private:
  Registry registry_;
};

TEST_F(VerifiedApply, EqualLayersShareOneSmallRegion) {
  const KeyCollector collector = cut(packer("nowhere"), 80);
  // The first layer reads the model's input, which the others only carry along for its sizes.
  EXPECT_EQ(collector.keys, cut(packer("nowhere"), 2).keys);
  EXPECT_EQ(collector.keys.size(), 2);
  EXPECT_EQ(collector.most_nodes, 3);
}

TEST_F(VerifiedApply, AnotherArrangementOfWeightsIsAnotherRegion) {
  EXPECT_EQ(cut(packer("join40"), 80).keys.size(), 3);
}

TEST_F(VerifiedApply, AWeightThatIsNotTakenOverCountsByItsBytes) {
  EXPECT_EQ(cut(first_weight_everywhere(), 5).keys.size(), 5);
}

TEST_F(VerifiedApply, CatchesWrongPackingInOneLayer) {
  const std::string message = failure_of(packer("join2"));
  EXPECT_TRUE(message.starts_with(R"(Pack at "join2" computes something else)")) << message;
}

TEST_F(VerifiedApply, CatchesTheFirstLayersWeightEverywhere) {
  const std::string message = failure_of(first_weight_everywhere());
  EXPECT_TRUE(message.starts_with(R"(Reuse at "p1" computes something else)")) << message;
}

TEST_F(VerifiedApply, ACornerOfALargeWeightShowsAWrongFold) {
  EXPECT_EQ(failure_of(folder(true), with_large_transposition()), "passed");
  const std::string message = failure_of(folder(false), with_large_transposition());
  EXPECT_TRUE(message.starts_with(R"(Fold at "t" computes something else)")) << message;
}

TEST_F(VerifiedApply, CatchesADirectChangeInTheWholeModel) {
  const std::string message = failure_of(direct_change("Sigmoid"));
  EXPECT_TRUE(message.starts_with("the model as a whole computes something else")) << message;
}

}  // namespace
}  // namespace graft
