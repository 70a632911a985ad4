// Runs the built-in surgeons, watches them, and reads their report.
#include <graft/apply.h>
#include <graft/error.h>
#include <graft/observer.h>
#include <graft/report.h>

#include "check.h"

using namespace graft;

namespace {

using Names = std::vector<std::string>;

constexpr const char* kSkipNorm = R"(<ir_version: 10, opset_import: ["" : 21]>
    g (float[B,S,8] x, float[B,S,8] s, float[8] g) => (float[B,S,8] y)
    { t = Add(x, s)  [norm] y = LayerNormalization<epsilon = 0.5>(t, g) })";
constexpr const char* kFuse = "FuseSkipLayerNormalization";
constexpr const char* kFused = "com.microsoft.SkipLayerNormalization";

// Overrides exactly what was pure in the release.
class LeastObserver : public Observer {
 public:
  void before_surgery(const Model& model) override {
    log += "before " + std::to_string(model.graph().nodes().size());
  }
  void after_surgery(const Model& model, ModelReport& report) override {
    log += ", after " + std::to_string(model.graph().nodes().size());
    report.warnings.emplace_back("watched");
  }

  std::string log;
};

class FullObserver final : public LeastObserver {
 public:
  void before_rewrite(const StagedRewrite& given) override {
    const StagedRewrite by_position{given.surgeon,      given.site,    given.matched,
                                    given.replacements, given.remarks, given.analysis};
    const StagedRewrite by_name{.surgeon = given.surgeon,
                                .site = given.site,
                                .matched = given.matched,
                                .replacements = given.replacements,
                                .remarks = given.remarks,
                                .analysis = given.analysis};
    for (const StagedRewrite* rewrite : {&given, &by_position, &by_name}) {
      CHECK(rewrite->surgeon == kFuse && rewrite->site.name == "norm");
      CHECK(rewrite->matched.size() == 2 && rewrite->remarks.empty());
      CHECK(rewrite->replacements.at(0).first == rewrite->site.output());
      CHECK(to_string(rewrite->replacements[0].second->producer()->op()) == kFused);
    }
    log += ", rewrite";
  }
  void checkpoint() override {
    if (cancels) throw Error("cancelled");
  }
  bool wants_near_misses() const override { return was_asked = true; }

  bool cancels = false;
  mutable bool was_asked = false;
};

void in_memory() {
  LeastObserver least;
  FullObserver full;
  CHECK(!least.wants_near_misses());
  for (Observer* observer : std::initializer_list<Observer*>{&least, &full}) {
    ApplyOptions options;
    options.surgeons = parse_surgeon_list(kFuse);
    options.observer = observer;
    const ModelReport report = graft::apply(*parse_model_text(kSkipNorm), options).models.at(0);
    CHECK(report.component.empty() && report.checks.empty() && report.warnings == Names{"watched"});
    CHECK(report.operators_before.at("Add") == 1 && report.operators_after.at(kFused) == 1);
    const SurgeonReport& surgeon = report.surgeons.at(0);
    CHECK(surgeon.name == kFuse && surgeon.applied == 1 && surgeon.stage.empty());
    const Example& example = surgeon.examples.at(0);
    CHECK(example.site == "norm" && example.before.size() == 2);
    const Example::Step& step = example.after.at(0);
    CHECK(step.op == kFused && step.inputs == Names{"x", "s", "g"} && step.outputs == Names{"y"});
    CHECK(step.details == Names{"epsilon=0.5"});
  }
  CHECK(least.log == "before 2, after 1" && full.log == "before 2, rewrite, after 1");
  CHECK(full.was_asked);

  full.cancels = true;
  CHECK(throws<Error>([&] {
    graft::apply(*parse_model_text(kSkipNorm), {.surgeons = {{kFuse}}, .observer = &full});
  }));
}

void requests() {
  const std::vector<SurgeonRequest> list = parse_surgeon_list("A,B(padding=right)");
  const SurgeonRequest by_position{"B", {{"padding", "right"}}};
  const SurgeonRequest by_name{.name = "B", .options = {{"padding", "right"}}};
  CHECK(list.size() == 2 && list[1].name == by_position.name && list[1].options == by_name.options);
  CHECK(by_position.options == by_name.options);
  CHECK(throws<UsageError>([] { parse_surgeon_list("A("); }));

  const auto fused = [](const ApplyOptions& options) {
    return graft::apply(*parse_model_text(kSkipNorm), options)
        .models.at(0)
        .operators_after.contains(kFused);
  };
  CHECK(fused({.config_json = R"([{"surgeon": "FuseSkipLayerNormalization"}])"}));
  CHECK(!fused({.surgeons = {{kFuse}}, .onnx_standard = true}));
  CHECK(throws<Error>([&] { fused({.surgeons = {{"FuseGelu"}}, .strict = true}); }));
  CHECK(throws<UsageError>([&] { fused({.surgeons = {{"Nothing"}}}); }));
}

void from_file_to_file(const std::string& stored) {
  const std::string decoder = stored + "/decoder.onnxtxt";
  const WriteOptions outside{.save_as_external_data = true, .size_threshold = 0};
  LeastObserver observer;
  const ApplyOptions by_position{
      {},      "",    "",   "cpu", "cpu",   {},      false,    {{"batch", 2}},
      "right", false, true, false, outside, nullptr, &observer};
  const ApplyOptions by_name{.surgeons = {},
                             .config = "",
                             .config_json = "",
                             .execution_provider = "cpu",
                             .device = "cpu",
                             .components = {},
                             .onnx_standard = false,
                             .fixed_dims = {{"batch", 2}},
                             .padding = "right",
                             .exact = false,
                             .strict = true,
                             .dry_run = false,
                             .write = outside,
                             .registry = nullptr,
                             .observer = &observer};
  for (const ApplyOptions& options : {by_position, by_name}) {
    const Report report = graft::apply(decoder, "out.onnx", options);
    CHECK(report.input == decoder && report.output == "out.onnx" && report.target == "cpu/cpu");
    CHECK(report.files_written == Names{"out.onnx", "out.onnx.data"} && report.bytes_written > 0);
    CHECK(report.warnings.empty() && report.models.at(0).warnings == Names{"watched"});
    CHECK(report.models[0].operators_after.at("com.microsoft.GroupQueryAttention") == 1);
    const std::unique_ptr<Model> result = read_model("out.onnx");
    CHECK(to_string(result->graph().inputs().at(0)->declared.type) == "int64[2,new]");
    CHECK(contains(print_model(*result), "right-padding"));
  }
  const Report dry =
      graft::apply(decoder, "", {.config = stored + "/surgeries.json", .dry_run = true});
  CHECK(dry.files_written.empty() && dry.models.at(0).surgeons.at(0).applied == 1);
}

void reports_made_by_hand() {
  const Example::Step step{"Neg", {"x"}, {"y"}, {"d"}};
  const SurgeonReport surgeon{"S",
                              2,
                              {{"site", "Neg", "code", "why"}},
                              {{Fidelity::assumes, "code", "if", 3}},
                              "stage",
                              {{"site", {step}, {}}}};
  const Check check_of_s{"S", "site", 4, Check::Verdict::approximate, 0.25, 0.5, "note"};
  const Report by_position{
      "in",      "out",
      "cpu/cpu", {{"part", {surgeon}, {{"Neg", 1}}, {{"Abs", 1}}, {"w"}, {check_of_s}}},
      {"file"},  9,
      {"all"}};
  const Report by_name{.input = "in",
                       .output = "out",
                       .target = "cpu/cpu",
                       .models = {{.component = "part",
                                   .surgeons = {{.name = "S",
                                                 .applied = 2,
                                                 .declines = {{.site = "site",
                                                               .op = "Neg",
                                                               .code = "code",
                                                               .message = "why"}},
                                                 .remarks = {{.fidelity = Fidelity::assumes,
                                                              .code = "code",
                                                              .message = "if",
                                                              .sites = 3}},
                                                 .stage = "stage",
                                                 .examples = {{.site = "site",
                                                               .before = {{.op = "Neg",
                                                                           .inputs = {"x"},
                                                                           .outputs = {"y"},
                                                                           .details = {"d"}}},
                                                               .after = {}}}}},
                                   .operators_before = {{"Neg", 1}},
                                   .operators_after = {{"Abs", 1}},
                                   .warnings = {"w"},
                                   .checks = {{.surgeon = "S",
                                               .site = "site",
                                               .sites = 4,
                                               .verdict = Check::Verdict::approximate,
                                               .error = 0.25,
                                               .tolerance = 0.5,
                                               .message = "note"}}}},
                       .files_written = {"file"},
                       .bytes_written = 9,
                       .warnings = {"all"}};
  CHECK(to_json(by_position) == to_json(by_name) && contains(to_json(by_name), "0.25"));
  CHECK(to_string(Fidelity::exact) == "exact" && to_string(Fidelity::approximate) == "approximate");
  CHECK(to_string(Check::Verdict::same) == "same" &&
        to_string(Check::Verdict::not_run) == "not-run");
}

}  // namespace

void check_applying(const std::string& stored) {
  in_memory();
  requests();
  from_file_to_file(stored);
  reports_made_by_hand();
}
