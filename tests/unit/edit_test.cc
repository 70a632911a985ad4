// Edits that do more than replace values, and the passes that the engine makes.
#include <gtest/gtest.h>

#include "graft/io.h"
#include "graft/questions.h"
#include "graft/walk.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

Options no_options() { return {"", {}, {}}; }

std::unique_ptr<Model> model_with(const std::string& body, int opset = 18) {
  return parse_model_text(text(R"(<ir_version: 8, opset_import: ["" : {}]>
      main (float[4] x, float[4] w) => (float[4] y) <float[4] k = {{1, 2, 3, 4}}> {{ {} }})",
                               opset, body));
}

const Value* value_named(const Model& model, std::string_view name) {
  for (const Value* value : values_of(model.graph()))
    if (value->name == name) return value;
  throw Error(text("no value {}", name));
}

// Such as "a=Neg(x) y=Relu(a)".
std::string listing_of(const Graph& graph) {
  std::string listing;
  for (const Node* node : graph.nodes()) {
    listing += text("{}{}={}(", listing.empty() ? "" : " ", node->output()->name, node->op_type);
    for (const Value* input : node->inputs())
      listing += (listing.ends_with('(') ? "" : ",") + (input ? input->name : "");
    listing += ")";
  }
  return listing;
}

// Makes one edit of the whole model.
struct Edited {
  using Stage = std::function<Outcome(Edit&, const Edited&)>;

  Edited(const std::string& body, const Stage& stage, int opset = 18, bool restructures = false)
      : model(model_with(body, opset)), before(listing_of(model->graph())) {
    const Rewrite rewrite = [&](Match&, Edit& edit) { return stage(edit, *this); };
    const Surgeon surgeon = {.name = "Edit", .run = [&](Rewriter& rewriter) {
                               const Node& sink = model->graph().sink();
                               std::ignore = restructures ? rewriter.restructure(sink, rewrite)
                                                          : rewriter.rewrite(sink, rewrite);
                             }};
    report = Engine(*model, {}).run(surgeon, no_options());
  }

  const Value* operator[](std::string_view name) const { return value_named(*model, name); }
  const Node& maker_of(std::string_view name) const { return *(*this)[name]->producer(); }
  std::string listing() const { return listing_of(model->graph()); }

  /// The code of the decline, provided that the model is as it was.
  std::string refusal() const {
    const bool is_untouched = listing() == before && model->graph().inputs().size() == 2 &&
                              model->graph().initializers().size() == 1;
    return is_untouched && report.declines.size() == 1 ? report.declines[0].code : "none";
  }

  std::unique_ptr<Model> model;
  std::string before;
  SurgeonReport report;
};

TEST(Edit, AnAmendedNodeMayReadWhatCameLater) {
  const Edited result("a = Neg(x) b = Abs(w) y = Add(a, b)", [](Edit& edit, const Edited& m) {
    edit.amend(m.maker_of("a"), {m["b"]});
    return Outcome::ok();
  });
  EXPECT_EQ(result.listing(), "b=Abs(w) a=Neg(b) y=Add(a,b)");
  EXPECT_EQ(result.report.applied, 1U);
}

TEST(Edit, AnAmendedNodeCannotReadItsOwnResult) {
  const Edited result("a = Neg(x) y = Abs(a)", [](Edit& edit, const Edited& m) {
    edit.amend(m.maker_of("a"), {m["y"]});
    return Outcome::ok();
  });
  EXPECT_EQ(result.refusal(), "cycle");
}

TEST(Edit, RetypingReachesEveryDeclaration) {
  const Edited result("y = Neg(x)", [](Edit& edit, const Edited& m) {
    edit.amend(m.maker_of("y"), {edit.retype(m["x"], DType::float16)});
    edit.retype(m["y"], DType::float16);
    return Outcome::ok();
  });
  EXPECT_EQ(result.maker_of("y").input(0), result.model->graph().inputs()[0]);
  EXPECT_EQ(result["x"]->declared.type.dtype, DType::float16);
  EXPECT_EQ(result.model->graph().output_declarations[0].type.dtype, DType::float16);
}

TEST(Edit, RetypingNeedsEveryReaderAmended) {
  const Edited result("y = Neg(x)", [](Edit& edit, const Edited& m) {
    edit.retype(m["x"], DType::float16);
    return Outcome::ok();
  });
  EXPECT_EQ(result.refusal(), "type-mismatch");
  EXPECT_EQ(result["x"]->declared.type.dtype, DType::float32);
}

TEST(Edit, ANewInitializerTakesItsNameFromAnInnerValue) {
  const Edited result("a = Neg(x) y = Add(a, k)", [](Edit& edit, const Edited& m) {
    const Value* zeros = edit.initializer("a", Tensor::zeros(DType::float32, {4}));
    edit.amend(m.maker_of("y"), {m.maker_of("y").input(0), zeros});
    return Outcome::ok();
  });
  const Node& sum = result.maker_of("y");
  EXPECT_EQ(sum.input(1)->name, "a");
  EXPECT_NE(sum.input(0)->name, "a");
  EXPECT_EQ(result.model->graph().initializers().size(), 1U);
}

TEST(Edit, AnInputThatIsNeededStays) {
  const Edited result("a = Neg(w) y = Add(x, a)", [](Edit& edit, const Edited& m) {
    edit.remove_input(m["w"]);
    return Outcome::ok();
  });
  EXPECT_EQ(result.refusal(), "used-elsewhere");
}

TEST(Edit, OneInputTakesThePlaceOfAnother) {
  const Edited result("a = Neg(w) y = Add(x, a)", [](Edit& edit, const Edited& m) {
    edit.remove_input(m["w"]);
    return edit.replace(m["a"], edit.add_input(0, "minus_w", type_of(edit.analysis(), m["w"])));
  });
  EXPECT_EQ(result.listing(), "y=Add(x,minus_w)");
  ASSERT_EQ(result.model->graph().inputs().size(), 2U);
  EXPECT_EQ(result.model->graph().inputs()[0]->name, "minus_w");
}

TEST(Edit, TwoInputsCannotShareAName) {
  const Edited result("y = Add(x, w)", [](Edit& edit, const Edited& m) {
    edit.rename_input(m["x"], "w");
    return Outcome::ok();
  });
  EXPECT_EQ(result.refusal(), "name-taken");
}

Edited::Stage splicing(const Model& other) {
  return [&other](Edit& edit, const Edited& m) {
    Inputs results;
    GRAFT_TRY(edit.splice({other.graph(), {m["w"], m["x"]}, {}, "in/"}, results));
    return edit.replace(m["y"], results[0]);
  };
}

TEST(Edit, SplicesInAnotherModel) {
  const auto other = model_with("d = Sub(x, w) y = Mul(d, k)");
  const Edited result("y = Add(x, w)", splicing(*other));
  EXPECT_EQ(result.listing(), "in/d=Sub(w,x) y=Mul(in/d,in/k)");
}

TEST(Edit, DoesNotSpliceAnOperatorThatMeansSomethingElseHere) {
  const auto other = model_with("a = Add(x, k) y = Softmax(a)", 11);
  EXPECT_EQ(Edited("y = Add(x, w)", splicing(*other)).refusal(), "opset");
}

TEST(Edit, ADroppedSubgraphReadsNothing) {
  const Edited result("y = Neg(x)", [](Edit& edit, const Edited& m) {
    const Node& choice = edit.node("If", {edit.scalar(DType::boolean, 1)}, {}, {true});
    Edit::Subgraph branch = edit.subgraph(choice, "then_branch", "then");
    branch.output(branch.op("Abs", {m["w"]}), {});
    return Outcome::declined("no", "never");
  });
  EXPECT_EQ(result.refusal(), "no");
  EXPECT_TRUE(result["w"]->uses().empty());
}

TEST(Edit, OnlyRestructuringPassesAnUnknownOpset) {
  const auto renaming = [](Edit& edit, const Edited& m) {
    edit.rename_output(m["y"], "z");
    return Outcome::ok();
  };
  const auto amending = [](Edit& edit, const Edited& m) {
    edit.amend(m.maker_of("y"), {m["w"]});
    return Outcome::ok();
  };
  EXPECT_EQ(Edited("y = Neg(x)", renaming, 99, true).listing(), "z=Neg(x)");
  EXPECT_EQ(Edited("y = Neg(x)", renaming, 99).refusal(), "opset");
  EXPECT_EQ(Edited("y = Neg(x)", amending, 99, true).refusal(), "opset");
}

Surgeon turning(OpId from, OpId to) {
  const auto visit = [to](Rewriter& rewriter, const Node& node) {
    std::ignore = rewriter.rewrite(node, [&](Match&, Edit& edit) {
      return edit.replace(node, edit.node(to, node.inputs(), {}, {true}));
    });
  };
  return {.name = std::string(from.type), .run = Surgeon::visiting({{{from}, visit}})};
}

TEST(Driver, StopsAVisitorThatNeverFinishes) {
  const auto model = model_with("y = Neg(x)");
  EXPECT_THROW(Engine(*model, {}).run(turning("Neg", "Neg"), no_options()), Error);
}

TEST(Driver, RunsSurgeonsToAJointFixedPoint) {
  const auto model = model_with("y = Neg(x)");
  const Options options = no_options();
  const Surgeon third = turning("Relu", "Tanh"), second = turning("Abs", "Relu"),
                first = turning("Neg", "Abs");
  const auto reports =
      Engine(*model, {}).run_together({{third, options}, {second, options}, {first, options}});
  EXPECT_EQ(listing_of(model->graph()), "y=Tanh(x)");
  for (const SurgeonReport& report : reports) EXPECT_EQ(report.applied, 1U);
}

TEST(Driver, SurgeonsThatUndoEachOtherStop) {
  const auto model = model_with("y = Neg(x)");
  const Options options = no_options();
  const Surgeon there = turning("Neg", "Abs"), back = turning("Abs", "Neg");
  const auto reports = Engine(*model, {}).run_together({{there, options}, {back, options}});
  EXPECT_EQ(listing_of(model->graph()), "y=Neg(x)");
  EXPECT_GT(reports[0].applied, 1U);
}

}  // namespace
}  // namespace graft
