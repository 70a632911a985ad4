#include <gtest/gtest.h>

#include "graft/apply.h"
#include "graft/surgeon.h"

namespace graft {
namespace {

// Runs one rule on a graph over `x` and `w`.
class Operated {
 public:
  Operated(const std::string& body, Pattern pattern, Rewrite rewrite, bool exact = false)
      : model(parse_model_text(text(R"(<ir_version: 10, opset_import: ["" : 18]>
                                       main (float[4] x, float[4] w) => (float[4] y) {{ {} }})",
                                    body))) {
    Registry registry;
    registry.add({.name = "Rule", .rules = {{std::move(pattern), std::move(rewrite)}}});
    ApplyOptions options;
    options.surgeons = {{"Rule"}};
    options.registry = &registry;
    options.exact = exact;
    report = apply(*model, options).models.at(0).surgeons.at(0);
  }

  std::string operators() const {
    std::string list;
    for (const Node* node : model->graph().nodes())
      list += (list.empty() ? "" : " ") + node->op_type;
    return list;
  }
  std::string decline() const {
    return report.declines.size() == 1 ? report.declines[0].code : "none";
  }

  std::unique_ptr<Model> model;
  SurgeonReport report;
};

Pattern rooted_at(OpId op) {
  Pattern p;
  p.root(op, {rest});
  return p;
}

Rewrite replacing_by(OpId op, const Attributes& attributes = {}) {
  return [=](Match& m, Edit& edit) {
    return edit.replace(m.root().output(), edit.op(op, {m.root().input(0)}, attributes));
  };
}

TEST(Matcher, TriesEveryOperandOrderAfterADecline) {
  Pattern p;
  const Var a = p.value("a"), b = p.value("b");
  p.root("Add", {p.op("Mul", {a, b}), a});
  std::vector<std::string> tried;
  const Operated result("m = Mul(w, x) y = Add(x, m)", p, [&](Match& m, Edit&) {
    tried.push_back(m[a]->name + m[b]->name);
    return m.decline("no", "never");
  });
  EXPECT_EQ(tried, std::vector<std::string>{"xw"});
  EXPECT_EQ(result.decline(), "no");
}

TEST(Matcher, BacktracksOutOfAnAlternative) {
  Pattern p;
  const Var inner = p.value("inner");
  p.root("Relu", {p.optional("Neg", inner)});
  std::vector<std::string> tried;
  const Operated result("n = Neg(x) y = Relu(n)", p, [&](Match& m, Edit&) {
    tried.push_back(m[inner]->name);
    if (tried.size() == 2) GRAFT_TRY(m.prove_shape(inner, "[4]"));
    return m.decline(m[inner]->name, "never");
  });
  EXPECT_EQ(tried, (std::vector<std::string>{"x", "n"}));
  EXPECT_EQ(result.decline(), "n") << "the attempt that proved most is the one reported";
}

TEST(Engine, ADeclinedEditLeavesNoTrace) {
  const Operated result("y = Relu(x)", rooted_at("Relu"), [](Match& m, Edit& edit) {
    GRAFT_TRY(edit.replace(m.root().output(),
                           edit.op("Max", {m.root().input(0), edit.scalar(DType::float32, 0)})));
    return m.decline("second-thoughts", "never mind");
  });
  EXPECT_EQ(result.operators(), "Relu");
  EXPECT_TRUE(result.model->graph().initializers().empty());
  EXPECT_EQ(result.model->graph().inputs()[0]->uses().size(), 1);
}

TEST(Engine, TheReplacementInheritsNames) {
  const Operated result("[first] y = Relu(x)", rooted_at("Relu"), replacing_by("Abs"));
  const Node& node = *result.model->graph().nodes().at(0);
  EXPECT_EQ(node.op_type, "Abs");
  EXPECT_EQ(node.name, "first");
  EXPECT_EQ(node.output()->name, "y");
}

TEST(Engine, RefusesWhatTheOpsetLacks) {
  EXPECT_EQ(Operated("y = Relu(x)", rooted_at("Relu"), replacing_by("Gelu")).decline(), "opset");
  EXPECT_EQ(Operated("y = Relu(x)", rooted_at("Relu"), replacing_by("Not")).decline(), "opset");
  EXPECT_EQ(Operated("y = Relu(x)", rooted_at("Relu"), replacing_by(ms("Gelu"), {{"alpha", 1.0F}}))
                .decline(),
            "unknown-attribute");
}

TEST(Engine, RefusesAnotherType) {
  EXPECT_EQ(Operated("y = Relu(x)", rooted_at("Relu"), replacing_by("Cast", {{"to", int64_t{7}}}))
                .decline(),
            "type-mismatch");
  EXPECT_EQ(Operated("y = Relu(x)", rooted_at("Relu"), replacing_by("ReduceMax")).decline(),
            "type-mismatch");
}

TEST(Engine, RefusesACycle) {
  const Operated result("r = Relu(x) y = Neg(r)", rooted_at("Relu"), [](Match& m, Edit& edit) {
    return edit.replace(m.root().output(), edit.op("Abs", {m.root().graph().sink().input(0)}));
  });
  EXPECT_EQ(result.decline(), "cycle");
}

TEST(Engine, AnInputCannotTakeAnOutputsName) {
  const Operated result("y = Relu(x)", rooted_at("Relu"), [](Match& m, Edit& edit) {
    return edit.replace(m.root().output(), m.root().input(0));
  });
  EXPECT_EQ(result.operators(), "Identity");
  EXPECT_EQ(result.model->graph().inputs()[0]->name, "x");
}

TEST(Engine, EditsShareWhatTheyBuildAlike) {
  const Operated result(
      "a = Relu(x) b = Relu(a) y = Relu(b)", rooted_at("Relu"), [](Match& m, Edit& edit) {
        return edit.replace(
            m.root().output(),
            edit.op("Max", {m.root().input(0), edit.op("Neg", {m.root().graph().inputs()[1]})}));
      });
  EXPECT_EQ(result.operators(), "Neg Max Max Max");
}

TEST(Engine, AssumptionsAreRecordedOrRefused) {
  const Rewrite assuming = [](Match& m, Edit& edit) {
    edit.assume("positive", "x is positive");
    return replacing_by("Abs")(m, edit);
  };
  EXPECT_EQ(Operated("y = Relu(x)", rooted_at("Relu"), assuming, true).decline(), "not-exact");
  const Operated result("y = Relu(x)", rooted_at("Relu"), assuming);
  EXPECT_EQ(result.model->metadata.at(0).first, "graft.assumptions");
  EXPECT_NE(result.model->metadata.at(0).second.find("x is positive"), std::string::npos);
}

TEST(Engine, StopsARuleThatNeverFinishes) {
  EXPECT_THROW(Operated("y = Relu(x)", rooted_at("Relu"),
                        [](Match& m, Edit& edit) {
                          return edit.replace(m.root(), edit.copy_of(m.root(), m.root().inputs()));
                        }),
               Error);
}

}  // namespace
}  // namespace graft
