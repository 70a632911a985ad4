// Has surgeons of its own: rules in C++, a rule file, and direct changes to the graph.
#include <graft/apply.h>
#include <graft/edit.h>
#include <graft/match.h>
#include <graft/options.h>
#include <graft/outcome.h>
#include <graft/pattern.h>
#include <graft/rules.h>
#include <graft/surgeon.h>

#include "check.h"

using namespace graft;

namespace {

std::unique_ptr<Model> model_of(const std::string& graph) {
  return parse_model_text(R"(<ir_version: 10, opset_import: ["" : 21]> g )" + graph);
}

std::string operators_of(const Model& model) {
  std::string list;
  for (const Node* node : model.graph().nodes()) list += to_string(node->op()) + " ";
  return list;
}

ModelReport run(const Surgeon& surgeon, Model& model, const OptionTexts& given = {},
                bool exact = false) {
  Registry registry = Registry::builtin();
  registry.add(surgeon);
  ApplyOptions options;
  options.registry = &registry;
  options.surgeons = {{surgeon.name, given}};
  options.exact = exact;
  return graft::apply(model, options).models.at(0);
}

std::string code_of(const Outcome& outcome) { return outcome ? "" : outcome.reason().code; }

Outcome both(const Outcome& first, const Outcome& second) {
  GRAFT_TRY(first);
  return second;
}

void outcomes() {
  const Outcome no = Outcome::declined("code", "message");
  CHECK(Outcome::ok() && !no && no.reason().message == "message");
  CHECK(code_of(both(no, Outcome::ok())) == "code" && both(Outcome::ok(), Outcome::ok()));
  CHECK(Outcome::Reason{"a", "b"}.message == Outcome::Reason{.code = "a", .message = "b"}.message);
}

void options() {
  const auto positive = [](const OptionValue& value) {
    if (std::get<int64_t>(value) <= 0) throw UsageError("it must be positive");
  };
  const std::vector<OptionSpec> specs = {
      {"count", OptionType::integer, "", "How many.", {}, true, positive},
      {.name = "side",
       .type = OptionType::string,
       .default_value = "left",
       .help = "Which.",
       .choices = {"left", "right"},
       .required = false,
       .validate = {}},
      {"on", OptionType::boolean, "true", ""},
      {"gain", OptionType::real, "0.5", ""},
      {"axes", OptionType::integers, "[1,2]", ""},
      {"names", OptionType::strings, "[a,b]", ""},
      {"types", OptionType::dtypes, "[FLOAT16]", ""},
      {"extra", OptionType::json, "", ""}};
  const Options given("Mine", specs, {{"count", "3"}});
  CHECK(given.get<int64_t>("count") == 3 && given.get<std::string>("side") == "left");
  CHECK(given.get<bool>("on") && *given.find<double>("gain") == 0.5);
  CHECK(given.get<Ints>("axes") == Ints{1, 2} && !given.find<std::string>("extra"));
  CHECK(given.get<std::vector<std::string>>("names").at(1) == "b");
  CHECK(given.get<std::vector<DType>>("types").at(0) == DType::float16);
  CHECK(Options("Mine", specs, {{"count", "1"}, {"extra", "[1]"}}).get<std::string>("extra") ==
        "[1]");
  for (const OptionTexts& wrong : std::vector<OptionTexts>{
           {}, {{"count", "0"}}, {{"count", "1"}, {"side", "up"}}, {{"count", "1"}, {"x", "1"}}})
    CHECK(throws<UsageError>([&] { return Options("Mine", specs, wrong); }));
  CHECK(to_string(OptionType::integers) == "list of integers");
}

void patterns_as_data() {
  using Kind = Pattern::Element::Kind;
  Pattern p;
  const Var x = p.value("x"), k = p.constant("k");
  const Var split = p.op(ms("Split"), {x, maybe(k), absent, rest}, 1);
  const Var either = p.any_of({split, x});
  CHECK(p.root(either).index == either.index && p.root().index == either.index && p.size() == 4);
  CHECK(p.element(x).kind == Kind::value && p.element(k).kind == Kind::constant);
  CHECK(p.element(either).kind == Kind::any_of && p.element(Var{.index = x.index}).name == "x");

  const Pattern::Element by_position{Kind::op, "Split", "com.microsoft", {x}, 1};
  const Pattern::Element by_name{.kind = Kind::op,
                                 .name = "Split",
                                 .domain = "com.microsoft",
                                 .operands = {x},
                                 .output_slot = 1};
  for (const Pattern::Element& e : {p.element(Var{split.index}), by_position, by_name}) {
    CHECK(e.kind == Kind::op && e.name == "Split" && e.domain == "com.microsoft");
    CHECK(e.output_slot == 1 && e.operands.at(0).kind == Operand::Kind::one);
  }
  const std::vector<Operand>& operands = p.element(split).operands;
  CHECK(operands.at(1).kind == Operand::Kind::maybe && operands[1].first.index == k.index);
  CHECK(operands.at(2).kind == Operand::Kind::absent && operands.at(3).kind == Operand::Kind::rest);
  CHECK(either_order(x, k).kind == Operand::Kind::either_order);
  CHECK(Operand(Operand::Kind::either_order, x, k).second.index == k.index);
}

// MatMul(a, b) * constant, perhaps with an Identity between, becomes FusedMatMul.
Surgeon fuse_scaled_matmul() {
  Pattern p;
  const Var a = p.value("a"), b = p.value("b"), k = p.constant("k");
  const Var product = p.op("MatMul", {a, b});
  const Var y = p.root("Mul", {p.optional("Identity", product), k});
  const Rewrite rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const std::optional<double> factor = m.scalar(k);
    if (!factor) return m.decline("wrong-constant", "{} must be one number", m.describe(k));
    GRAFT_TRY(m.prove_broadcasts_into(k, product));
    GRAFT_TRY(m.prove_dtype(a, m.options().get<std::vector<DType>>("dtypes")));
    GRAFT_TRY(m.prove_single_use(product));
    const Attribute alpha{"alpha", static_cast<float>(*factor)};
    return edit.replace(m[y], edit.op(ms("FusedMatMul"), {m[a], m[b]}, {alpha}));
  };
  return {.name = "MyScaledMatMul",
          .summary = "Moves a factor into the MatMul before it.",
          .aliases = {"MyAlias"},
          .options = {{"dtypes", OptionType::dtypes, "[FLOAT]", "Where to do it."}},
          .declines = {"dtype", "used-elsewhere", "wrong-constant"},
          .rules = {{.pattern = std::move(p), .rewrite = rewrite}},
          .run = {}};
}

constexpr const char* kScaled = R"((float[B,S,8] q, float[B,8,T] k) => (float[B,S,T] y)
    <float scale = {0.125}> { t = MatMul(q, k)  u = Identity(t)  [scaling] y = Mul(scale, u) })";

void a_surgeon_with_rules() {
  const std::unique_ptr<Model> model = model_of(kScaled);
  const Decline decline =
      run(fuse_scaled_matmul(), *model, {{"dtypes", "[FLOAT16]"}}).surgeons.at(0).declines.at(0);
  CHECK(decline.site == "scaling" && decline.op == "Mul" && decline.code == "dtype");
  CHECK(operators_of(*model) == "MatMul Identity Mul ");

  CHECK(run(fuse_scaled_matmul(), *model).surgeons.at(0).applied == 1);
  CHECK(operators_of(*model) == "com.microsoft.FusedMatMul ");
  const Node& fused = *model->graph().nodes().at(0);
  CHECK(fused.float_or("alpha", 0) == 0.125F && fused.output()->name == "y");
  CHECK(model->opsets.version(kMicrosoftDomain) == 1);
}

void the_registry() {
  Registry registry;
  registry.add(fuse_scaled_matmul());
  CHECK(registry.all().size() == 1 && registry.find("myalias").name == "MyScaledMatMul");
  CHECK(throws<UsageError>([&] { registry.add(fuse_scaled_matmul()); }));
  CHECK(throws<UsageError>([&] { registry.find("FuseGelu"); }));
  CHECK(Registry::builtin().find("fusegelu").options.at(0).name == "runtime_ops");
}

void questions_and_proofs() {
  Pattern p;
  const Var x = p.value("x"), two = p.value("two"), gain = p.value("gain"), bias = p.value("bias");
  const Var doubled = p.op("Mul", {x, two});
  const Var norm = p.root("LayerNormalization", {either_order(doubled, gain), maybe(bias)});
  bool asked = false;
  const auto ask = [&](Match& m, Edit& edit) -> Outcome {
    GRAFT_TRY(m.prove_constant(two));
    asked = true;
    const Node& root = m.root();
    CHECK(m.progress() == 1 && &m.node(norm) == &root && m.slot_of(gain, norm) == 1 && !m[bias]);
    CHECK(m[Match::Ref(root.input(0))] == m[Match::Ref(doubled)]);
    CHECK(Match::Binding{m[norm], &root}.node ==
          Match::Binding{.value = m[norm], .node = &root}.node);
    CHECK(m.opset() == 21 && !m.exact() && m.provider().empty());
    CHECK(edit.opset() == 21 && &edit.graph() == &root.graph() &&
          &edit.analysis() == &m.analysis());
    CHECK(m.type(doubled) == m.type(x) && m.dtype(x) == DType::float32 && m.shape(x)->size() == 3);
    CHECK(m.constant(two)->size() == 1 && !m.constant(x) && m.scalar(two) == 2);
    CHECK(m.describe(x) == R"("x" (float[B,S,8]))");

    CHECK(m.prove_shape(x, "[..., _, H]") && m.dim("H") == 8 && m.prove_shape(gain, "[H]"));
    m.bind("N", Dim::named("other"));
    CHECK(code_of(m.prove_shape(x, "[N, _, _]")) == "unproven");
    CHECK(code_of(m.prove_shape(gain, "[2*H]")) == "shape-mismatch");
    CHECK(code_of(m.prove_dtype(x, {DType::int8})) == "dtype" && m.prove_same_dtype(x, gain));
    CHECK(code_of(m.prove_constant(x)) == "not-constant");
    CHECK(m.prove_number(two, 2, x) && code_of(m.prove_number(two, 3, x)) == "wrong-constant");
    CHECK(m.prove_broadcasts_into(gain, x) && !m.prove_broadcasts_into(x, gain));
    CHECK(m.prove_last_axis(2, x) && code_of(m.prove_last_axis(1, x)) == "axis");
    CHECK(m.prove_attributes_among(root, {"epsilon"}));
    CHECK(code_of(m.prove_attributes_among(root, {"axis"})) == "unknown-attribute");
    CHECK(m.prove_outputs_unused(root, 1));
    CHECK(code_of(m.prove_outputs_unused(root, 0)) == "extra-output");
    CHECK(m.prove_self_contained() && code_of(m.prove_single_use(x)) == "used-elsewhere");
    return m.decline("just-looking", "{} at {}", m[x], root);
  };
  const std::unique_ptr<Model> model = model_of(
      R"((float[B,S,8] x, float[8] g) => (float[B,S,8] y, float[B,S,8] z) <float two = {2}>
         { t = Mul(two, x)  y = LayerNormalization<epsilon = 0.5>(t, g)  z = Neg(x) })");
  const ModelReport report =
      run({"Ask", "Asks.", {}, {}, {"just-looking"}, {{p, ask}}, {}}, *model);
  CHECK(asked &&
        report.surgeons.at(0).declines.at(0).message == R"("x" at LayerNormalization "y")");
}

void edits_and_remarks() {
  Pattern p;
  const Var x = p.value("x");
  p.root("LeakyRelu", {x, absent});
  const auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    if (!m.root().attribute("alpha")) return m.decline("done", "it has no alpha");
    const Value* flat = edit.op("Reshape", {m[x], edit.ints({-1})});
    CHECK(flat == edit.op("Reshape", {m[x], edit.ints({-1})}) && *m.shape(flat) == Shape{4});
    const Node& halves = edit.node("Split", {flat}, {{"num_outputs", int64_t{2}}}, {true, true});
    const Tensor weight = Tensor::from_reals(DType::float32, {2, 1}, {3, 4});
    const Value* scaled = edit.op("Mul", {halves.output(1), edit.constant(weight, "weight")});
    const Value* moved = edit.op("Add", {scaled, edit.scalar(DType::float32, 1)});
    edit.note_limit("a-limit", "one");
    edit.assume("a-condition", "two");
    edit.approximate("a-loss", "three");
    return edit.replace(m.root(), edit.copy_of(m.root(), {moved}, {{"alpha", {}}}));
  };
  const Surgeon surgeon{.name = "Rebuild", .summary = "Rebuilds.", .rules = {Rule{p, rewrite}}};
  const std::unique_ptr<Model> model =
      model_of("(float[2,2] x) => (float[2,2] y) { y = LeakyRelu<alpha = 0.5>(x) }");
  CHECK(run(surgeon, *model, {}, true).surgeons.at(0).declines.at(0).code == "not-exact");
  CHECK(operators_of(*model) == "LeakyRelu " && model->graph().initializers().empty());

  const ModelReport report = run(surgeon, *model);
  CHECK(operators_of(*model) == "Reshape Split Mul Add LeakyRelu ");
  CHECK(model->graph().nodes().back()->attributes.empty());
  CHECK(model->graph().nodes().at(2)->input(1)->initializer()->ints() == Ints{3, 4});
  std::string remarks;
  for (const Remark& remark : report.surgeons.at(0).remarks)
    remarks += text("{} {} {} {};", remark.fidelity, remark.code, remark.message, remark.sites);
  CHECK(remarks == "exact a-limit one 1;assumes a-condition two 1;approximate a-loss three 1;");
  CHECK(model->metadata.at(0).first == "graft.assumptions");
}

// Overrides exactly what was pure in the release.
class CountingRewriter final : public Rewriter {
 public:
  explicit CountingRewriter(Rewriter& inner) : inner_(inner) {}

  Model& model() override { return inner_.model(); }
  const Options& options() const override { return inner_.options(); }
  bool exact() const override { return inner_.exact(); }
  const std::string& provider() const override { return inner_.provider(); }
  Analysis& analysis() override { return inner_.analysis(); }
  Outcome rewrite(const Node& site, const Rewrite& how) override {
    return inner_.rewrite(site, how);
  }
  void changed(size_t count) override {
    changes += count;
    inner_.changed(count);
  }
  void decline(const Node& site, const Outcome& why) override { inner_.decline(site, why); }
  void remark(Remark what) override { inner_.remark(std::move(what)); }
  void warn(std::string message) override { inner_.warn(std::move(message)); }
  std::string unique_name(const std::string& hint) override { return inner_.unique_name(hint); }

  size_t changes = 0;

 private:
  Rewriter& inner_;
};

// Casts the input by changing the graph directly, and then stages a rewrite that must see that.
void cast_then_rewrite(Rewriter& r) {
  CHECK(!r.exact() && r.provider().empty());
  Graph& graph = r.model().graph();
  Node& neg = *graph.nodes().at(0);
  const auto dtype_is = [&](DType dtype) {
    return [&r, dtype](Match& m, Edit& edit) -> Outcome {
      CHECK(&m.analysis() == &r.analysis());
      GRAFT_TRY(m.prove_dtype(m.root().output(), {dtype}));
      return edit.replace(m.root().output(), edit.op("Abs", m.root().inputs()));
    };
  };
  CHECK(code_of(r.rewrite(neg, dtype_is(DType::float16))) == "dtype");

  Node& cast = *graph.make_node("Cast");
  cast.attributes = {{"to", static_cast<int64_t>(DType::float16)}};
  cast.set_input(0, neg.input(0));
  cast.add_output(0)->name = r.unique_name(r.options().get<std::string>("hint"));
  graph.insert_before(neg, cast);
  neg.set_input(0, cast.output());
  r.changed();

  CHECK(r.rewrite(neg, dtype_is(DType::float16)));
  r.decline(cast, Outcome::declined("mine", "left alone"));
  r.remark({Fidelity::approximate, "rounds", "to half precision"});
  r.warn("take care");
}

void a_surgeon_that_changes_the_graph_itself() {
  const auto counted = [](Rewriter& inner) {
    CountingRewriter counter(inner);
    cast_then_rewrite(counter);
    CHECK(counter.changes == 1);
  };
  for (const auto& body : {std::function<void(Rewriter&)>(cast_then_rewrite), {counted}}) {
    const std::unique_ptr<Model> model =
        model_of("(float[2] x) => (float[2] y) { t = Neg(x)  y = Cast<to = 1>(t) }");
    const ModelReport report =
        run({"Direct", "Casts.", {}, {{"hint", OptionType::string, "x", ""}}, {"mine"}, {}, body},
            *model);
    CHECK(operators_of(*parse_model(serialize_model(*model))) == "Cast Abs Cast ");
    const SurgeonReport& own = report.surgeons.at(0);
    CHECK(own.applied == 2 && own.declines.size() == 2 && own.declines[1].code == "mine");
    CHECK(own.remarks.at(0).code == "rounds" && contains(report.warnings.at(0), "take care"));
  }
}

void rule_files(const std::string& path) {
  bool permits = false;
  const RuleCondition condition = [&](Match& m, const RuleBindings& bound) {
    CHECK(bound.surgeon == "Scaled" && bound.values.at("a")->name == "q");
    CHECK(std::get<float>(bound.attributes.at("factor")) == 0.125F && bound.sizes.at("K") == 8);
    return permits ? Outcome::ok() : m.decline("condition", "not yet");
  };
  const Surgeon surgeon = read_rules(path, condition).at(0);
  const std::unique_ptr<Model> model =
      model_of(R"((float[2,8] q, float[8,2] k) => (float[2,2] y) <float scale = {0.125}>
                  { t = MatMul(q, k)  y = Mul(scale, t) })");
  CHECK(run(surgeon, *model).surgeons.at(0).declines.at(0).message == "not yet");
  permits = true;
  CHECK(run(surgeon, *model).surgeons.at(0).applied == 1);
  CHECK(operators_of(*model) == "com.microsoft.FusedMatMul ");

  CHECK(parse_rules(R"(<domain: "pattern"> Twice (x) => (y) { t = Neg(x)  y = Neg(t) }
                       <domain: "replacement"> Twice (x) => (y) { y = Identity(x) })",
                    "text")
            .at(0)
            .name == "Twice");
  CHECK(throws<UsageError>([&] { parse_rules("nonsense", "text", condition); }));
  const RuleBindings by_position{"A", {}, {}, {{"K", 8}}};
  CHECK(by_position.sizes ==
        RuleBindings{.surgeon = "A", .values = {}, .attributes = {}, .sizes = {{"K", 8}}}.sizes);
}

}  // namespace

void check_surgeons(const std::string& stored) {
  outcomes();
  options();
  patterns_as_data();
  a_surgeon_with_rules();
  the_registry();
  questions_and_proofs();
  edits_and_remarks();
  a_surgeon_that_changes_the_graph_itself();
  rule_files(stored + "/rules.onnxtxt");
}
