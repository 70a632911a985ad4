// graft/verify.h as an outside author uses it: through public headers alone.
#include "graft/verify.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "graft/apply.h"
#include "graft/observer.h"
#include "graft/surgeon.h"

namespace graft {
namespace {

std::unique_ptr<Model> model_with_body(const std::string& body) {
  return parse_model_text(text(
      R"(<ir_version: 10, opset_import: ["" : 21]> g (float[B,4] x) => (float[B,4] y) {{ {} }})",
      body));
}

TEST(Verify, TwoSpellingsOfOneFunctionAreTheSame) {
  const Verification result =
      verify(*model_with_body("n = Neg(x)  y = Max(x, n)"), *model_with_body("y = Abs(x)"));
  EXPECT_TRUE(result) << result.details;
  EXPECT_GT(result.tolerance, 0);
  EXPECT_NE(result.details.find("same: all outputs agree"), std::string::npos) << result.details;
}

TEST(Verify, ADifferenceIsAVerdictThatNamesTheOutput) {
  const Verification result =
      verify(*model_with_body("y = Relu(x)"), *model_with_body("y = Abs(x)"));
  EXPECT_FALSE(result);
  EXPECT_EQ(result.verdict, Verification::Verdict::different);
  EXPECT_GT(result.error, result.tolerance);
  EXPECT_NE(result.message.find(R"("y")"), std::string::npos) << result.message;
}

TEST(Verify, AProviderThatTheRuntimeLacksIsNotRun) {
  const auto model = model_with_body("y = Relu(x)");
  const Verification result = verify(*model, *model, {.execution_provider = "vitisai"});
  EXPECT_EQ(result.verdict, Verification::Verdict::not_run);
  EXPECT_NE(result.message.find("VitisAI"), std::string::npos) << result.message;
}

TEST(Verify, FeedsThatCannotBeReadAreNamed) {
  const std::string path = testing::TempDir() + "/graft-verify-test.onnx";
  write_model(*model_with_body("y = Relu(x)"), path);
  try {
    verify(path, path, {}, {"absent.npz"});
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with("absent.npz: cannot read")) << error.what();
  }
  std::filesystem::remove(path);
}

TEST(Verify, AMissingInterpreterIsNoVerdict) {
  const auto model = model_with_body("y = Relu(x)");
  EXPECT_THROW(verify(*model, *model, {.python = "./absent-python"}), VerificationNotRun);
}

class CheckCounter final : public Observer {
 public:
  void before_surgery(const Model& /*model*/) override {}
  void after_surgery(const Model& /*model*/, ModelReport& report) override {
    checks = report.checks.size();
  }

  size_t checks = 0;
};

TEST(Verify, AnAuthorsRewriteIsCheckedByItselfAndInTheWhole) {
  Pattern p;
  const Var x = p.value("x");
  p.root("Max", {x, p.op("Neg", {x})});
  const auto to_abs = [=](Match& m, Edit& edit) -> Outcome {
    return edit.replace(m.root().output(), edit.op("Abs", {m[x]}));
  };
  Registry registry;
  registry.add({.name = "ToAbs", .rules = {{std::move(p), to_abs}}});
  CheckCounter counter;
  const Report report =
      apply_verified(*model_with_body("n = Neg(x)  [most] y = Max(x, n)"),
                     {.surgeons = {{"ToAbs"}}, .registry = &registry, .observer = &counter});

  const std::vector<Check>& checks = report.models.at(0).checks;
  ASSERT_EQ(checks.size(), 2);
  EXPECT_EQ(counter.checks, 2);
  EXPECT_EQ(checks[0].surgeon, "");
  EXPECT_EQ(checks[1].site, "most");
  for (const Check& check : checks) EXPECT_EQ(check.verdict, Check::Verdict::same);
}

}  // namespace
}  // namespace graft
